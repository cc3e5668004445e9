"""The test of a new or serviced rack. docs/accept.md says what passes it."""
