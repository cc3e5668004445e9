"""The controller's ways out: schedulers, pagers, and the ways to check and repair a node."""
