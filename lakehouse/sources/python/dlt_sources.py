"""Reads the dlt source or resource that a function has returned, with dlt's state kept in ours."""

import os
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.sources.python import PythonTable
from lakehouse.core.columns.names import fold
from lakehouse.core.streams import prefetch
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import SetupError

os.environ.setdefault("RUNTIME__DLTHUB_TELEMETRY", "false")

_ITEMS_AT_ONCE = 1000


def is_from_dlt(value: Any) -> bool:
    extract = sys.modules.get("dlt.extract")
    return extract is not None and isinstance(value, extract.DltSource | extract.DltResource)


def dlt_rows(returned: Any, table: Table[PythonTable], state: dict[str, Any] | None) -> Iterator[list[Any]]:
    """dlt keeps its context by thread, so one thread does all the reading."""
    with closing(prefetch(_pages(_chosen(returned, table), state))) as pages:
        yield from pages


def _chosen(returned: Any, table: Table[PythonTable]) -> Any:
    resource = returned
    if (resources := getattr(type(returned), "resources", None) and returned.resources) is not None:
        wanted = table.config.resource or table.written_name
        name = next((each for each in resources if fold(each) == fold(wanted)), None)
        if name is None:
            advice = did_you_mean(wanted, list(resources))
            raise SetupError(f"The dlt source has no resource `{wanted}`. Set `resource`. {advice}")
        returned, resource = returned.with_resources(name), resources[name]
    if table.config.has_own_position and resource.write_disposition == "replace":
        raise SetupError(f"The dlt resource of {table} gives the whole table each time. Say `full: true`.")
    return returned


def _pages(source: Any, state: dict[str, Any] | None) -> Iterator[list[Any]]:
    from dlt.common import json
    from dlt.common.configuration.container import Container
    from dlt.common.pipeline import StateInjectableContext

    # Its state has times and decimals, which its own JSON brings back as they were.
    own = json.typed_loads(state["dlt"]) if state and "dlt" in state else {}
    with Container().injectable_context(StateInjectableContext(state=own)):
        items = iter(source)
    for item in items:
        yield [item, *islice(items, _ITEMS_AT_ONCE if isinstance(item, dict) else 0)]
    if state is not None:
        state["dlt"] = json.typed_dumps(own, sort_keys=True)
