"""A tap's catalog of streams, and the choice of one."""

from copy import deepcopy
from typing import Any

from lakehouse.config.project import Table
from lakehouse.config.sources.singer import SingerTable
from lakehouse.core.columns.names import fold
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import SetupError

Stream = dict[str, Any]


def stream_name(table: Table[SingerTable]) -> str:
    return table.config.stream or table.written_name


def names_of(stream: Stream) -> set[str]:
    """Its messages may carry any of these."""
    return {stream[each] for each in ("tap_stream_id", "stream", "stream_alias") if stream.get(each)}


def find_stream(streams: list[Stream], table: Table[SingerTable]) -> Stream:
    name = stream_name(table)
    found = [each for each in streams if each.get("tap_stream_id") == name]
    found = found or [each for each in streams if fold(name) in map(fold, names_of(each))]
    if len(found) != 1:
        known = [str(each.get("tap_stream_id") or each.get("stream")) for each in found or streams]
        problem = "several streams" if found else "no stream"
        raise SetupError(f"The tap has {problem} named `{name}`. Set `stream`. {did_you_mean(name, known)}")
    return found[0]


def selecting(streams: list[Stream], table: Table[SingerTable]) -> dict[str, list[Stream]]:
    """The catalog with this stream selected, and all its fields. Taps differ in where they look for that."""
    streams = deepcopy(streams)
    chosen = find_stream(streams, table)
    for stream in streams:
        entries = stream["metadata"] = stream.get("metadata") or []
        if all(each["breadcrumb"] for each in entries):
            entries.append({"breadcrumb": [], "metadata": {}})
        stream.setdefault("schema", {})["selected"] = stream is chosen
        for entry in entries:
            entry["metadata"]["selected"] = (
                stream is chosen and entry["metadata"].get("inclusion") != "unsupported"
            )
    own = next(each["metadata"] for each in chosen["metadata"] if not each["breadcrumb"])
    config = table.config
    if not config.has_own_position:
        own["replication-method"] = "FULL_TABLE"
    elif config.cursor:
        fields = {fold(name): name for name in chosen["schema"].get("properties", ())}
        key = fields.get(fold(config.cursor), config.cursor)
        own |= {"replication-method": "INCREMENTAL", "replication-key": key}
    own |= config.metadata
    for setting in ("replication-method", "replication-key"):
        chosen |= {setting.replace("-", "_"): own[setting]} if setting in own else {}
    return {"streams": streams}
