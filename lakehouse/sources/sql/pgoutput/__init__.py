"""Postgres's change log, read through its built-in `pgoutput` plugin."""
