"""A plugin of dbt-duckdb, by which dbt's own DuckDB reads the tables' files in a bucket."""

import json
import os
from typing import Any

from dbt.adapters.duckdb.plugins import BasePlugin

from lakehouse.destinations.iceberg.storage import ACCESS_VARIABLE, DuckDBFiles


class Plugin(BasePlugin):
    def configure_connection(self, conn: Any) -> None:
        if not conn.filesystem_is_registered(DuckDBFiles.protocol):
            conn.register_filesystem(DuckDBFiles(json.loads(os.environ[ACCESS_VARIABLE])))
