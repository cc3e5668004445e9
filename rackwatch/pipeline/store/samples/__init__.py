"""How raw samples are laid out, written and read."""
