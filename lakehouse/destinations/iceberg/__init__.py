"""Iceberg tables as the warehouse. The SQL load modes run in an in-process DuckDB over their files."""

from importlib.util import find_spec

from lakehouse.errors import SetupError

if find_spec("pyiceberg") is None:
    raise SetupError("Iceberg tables need PyIceberg. Install it with: pip install 'lakehouse[iceberg]'")
