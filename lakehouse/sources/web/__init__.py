"""Rows from the HTML pages of a website."""

from importlib.util import find_spec

from lakehouse.errors import SetupError

if not all(map(find_spec, ("protego", "selectolax", "w3lib"))):
    raise SetupError("Web pages need a parser. Install it with: pip install 'lakehouse[web]'")
