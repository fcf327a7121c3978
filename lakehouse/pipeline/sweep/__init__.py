"""Compares raw with the source as it is now, and adds to raw what makes them equal."""
