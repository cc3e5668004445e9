"""Decides who is told what, and remembers what they have been told."""
