"""Reads back what was loaded: verification, alerts, metrics, and tables for notebooks."""
