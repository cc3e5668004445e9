"""Runs the controller over the control log, and carries out what it decides."""
