"""What is normal for a device, learned from its own readings and shared between rules."""
