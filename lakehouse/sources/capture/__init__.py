"""Change capture: a database's own log as a source."""
