"""Reads Iceberg tables without the product: by ClickHouse's chdb, and by PyIceberg's own scan."""

import json
import subprocess
import sys

from pyiceberg.catalog import load_catalog

# In a process of its own, since it brings its own allocator and signal handlers.
_CHDB = """
import json, sys, chdb
results = [json.loads(chdb.query(each, "JSONCompact").bytes())["data"] for each in json.load(sys.stdin)]
print(json.dumps(results))
"""
_SETTINGS = "output_format_json_quote_64bit_integers = 0, output_format_json_quote_decimals = 1"


def clickhouse(folder, *queries):
    """Each query's rows. `{s.t}` stands for that table, which is found by its folder alone."""

    class Namespace(str):
        def __getattr__(self, name):
            return f"icebergLocal('{folder}/lake/iceberg/{self}/{name}')"

    texts = [
        f"{each.format(s=Namespace('s'), marts=Namespace('marts'))} SETTINGS {_SETTINGS}" for each in queries
    ]
    done = subprocess.run(
        [sys.executable, "-c", _CHDB], input=json.dumps(texts), capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return [[tuple(row) for row in rows] for rows in json.loads(done.stdout)]


def catalog_of(site):
    default = {"type": "sql", "uri": f"sqlite:///{site.files.folder}/iceberg.db"}
    return load_catalog("lakehouse", **site.settings["warehouse"].get("catalog", default))


def scanned(table, *columns, **options):
    rows = table.scan(selected_fields=columns, **options).to_arrow().to_pylist()
    return sorted(tuple(row[name] for name in columns) for row in rows)


def data_files(table):
    return {task.file.file_path: task.file for task in table.scan().plan_files()}
