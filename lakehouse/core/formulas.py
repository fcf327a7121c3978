"""Text that a spreadsheet would run as a formula. In a CSV file, it gets a leading apostrophe."""

FORMULA_START = r"[=+\-@\t\r]"
SIGNED_NUMBER = r"[+-]?\d[\d.]*"
"""It starts like a formula, and is harmless."""
