"""`lakehouse validate` and `lakehouse schema`"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import project_options
from lakehouse.cli.output import printable
from lakehouse.core.redaction import redact
from lakehouse.errors import LakehouseError

if TYPE_CHECKING:
    from lakehouse.config.project import Project


@click.command()
@project_options
@click.option(
    "--connect", is_flag=True, help="Also try the lake, the warehouse and every table of every source."
)
def validate(project: "Project", connect: bool) -> None:
    """Report every fault in the configuration."""
    click.echo(f"The configuration is valid. Sources: {len(project.sources)}, tables: {len(project.tables)}.")
    if connect and not all([_attempt(subject, check) for subject, check in _connections(project)]):  # noqa: C419
        sys.exit(1)


def _connections(project: "Project") -> Iterator[tuple[str, Callable[[], object]]]:
    from lakehouse.destinations.catalog.catalog import Catalog
    from lakehouse.destinations.sql.warehouse import open_warehouse
    from lakehouse.hiding import hiding_values
    from lakehouse.lake.lake import open_lake
    from lakehouse.pipeline.capture.attachment import check_log
    from lakehouse.sources.reader import open_reader

    def check_lake() -> None:
        lake = open_lake(project)
        lake.store.sizes("schemas")
        for table in project.tables:
            lake.record(table)

    def check_warehouse() -> None:
        with open_warehouse(project, open_lake(project)) as warehouse:
            warehouse.check()

    def check_catalog() -> None:
        assert project.settings.catalog
        with Catalog(project.settings.catalog, open_lake(project)) as catalog:
            catalog.metastore.check()

    yield "the lake", check_lake
    yield "the warehouse", check_warehouse
    if project.settings.catalog:
        yield "the catalog", check_catalog
    for source in project.sources.values():
        with closing(open_reader(source)) as reader:
            for table in source.tables.values():
                yield str(table), hiding_values([table])(partial(reader.check, table))
        if any(table.config.is_captured for table in source.tables.values()):
            yield f"the log of {source.name}", partial(check_log, source)


def _attempt(subject: str, check: Callable[[], object]) -> bool:
    try:
        check()
    except (LakehouseError, OSError) as error:
        click.echo(printable(redact(f"failed  {subject}: {error}")))
        return False
    click.echo(f"ok      {subject}")
    return True


@click.command()
@click.argument("kind", type=click.Choice(["project", "source", "step"]))
def schema(kind: str) -> None:
    """Print the JSON Schema of lakehouse.yaml, a source file or a step file, for editors."""
    from lakehouse.config import json_schema

    click.echo(json.dumps(getattr(json_schema, f"{kind}_schema")(), indent=1))
