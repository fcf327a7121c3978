"""A project in a temporary folder, driven through the command line as a user would."""

import json
from pathlib import Path

import duckdb
import yaml
from click.testing import CliRunner

import lakehouse
from lakehouse.cli.main import main
from lakehouse.config.loader import load_project
from lakehouse.errors import RunError

D1, D2, D3 = "2024-01-01", "2024-01-02", "2024-01-03"


class ProjectFolder:
    def __init__(self, folder, **settings):
        self.folder = Path(folder)
        self.settings(**settings)

    def settings(self, **settings):
        self.write("lakehouse.yaml", yaml.safe_dump({"start_date": D1, **settings}))

    def source(self, name, **options):
        self.write(f"sources/{name}.yaml", yaml.safe_dump(options, sort_keys=False, allow_unicode=True))

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self):
        return load_project(self.folder)

    def cli(self, *arguments, status=0):
        """The result has `output` (all of it), `stdout` and `stderr`."""
        result = CliRunner().invoke(main, ["--project", str(self.folder), *map(str, arguments)])
        assert result.exit_code == status, result.output
        return result

    def run(self, *arguments, status=0):
        return self.cli("run", *arguments, status=status).output

    def attempt(self, *selectors, **options):
        """A run from Python, whether or not it fails. The result has all its `warnings` and `failures`."""
        try:
            return lakehouse.open(self.folder).run(*selectors, **options)
        except RunError as error:
            return error.result

    def rows(self, *arguments):
        return json.loads(self.cli(*arguments, "--format", "json").stdout)

    def audited(self, *selectors):
        """The audit trail without its reads, of which each look at a table adds one."""
        return [row for row in self.rows("audit", *selectors) if row["action"] != "read"]

    def sql(self, query, *arguments):
        """Rows as tuples. Decimals, dates and times come as text."""
        return [tuple(row.values()) for row in self.rows("sql", query, *arguments)]

    def glob(self, folder, query="SELECT * FROM files"):
        """Reads the lake without the product: `files` is every Parquet file of `layer/source/table`."""
        pattern = f"{self.folder}/lake/{folder}/*/*.parquet"
        with duckdb.connect() as database:
            database.read_parquet(pattern, union_by_name=True, hive_partitioning=True).create_view("files")
            return database.execute(query).fetchall()
