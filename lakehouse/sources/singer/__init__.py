"""Singer taps: programs that print their records and their state as lines of JSON."""
