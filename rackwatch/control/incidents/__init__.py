"""Turns the findings that hold into incidents, one for each cause."""
