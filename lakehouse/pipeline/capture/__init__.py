"""Change capture: what is the same for every database that is read by its log."""
