"""The suite's source, in two editions, and a model of what the warehouse holds for any choice of days."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from pathlib import Path
from typing import Any, Literal
from zoneinfo import ZoneInfo

import psycopg
from pymongo import MongoClient

TABLES = {
    "orders": {"cursor": "at", "key": ["id"], "load": "merge"},
    "customers": {"cursor": "at", "key": ["id"], "load": "scd2"},
    "payments": {"cursor": "at", "load": "append"},
}
# The model follows days. A sweep would make every day the second edition at once.
UNSWEPT_TABLES = {name: {"sweep": False, **options} for name, options in TABLES.items()}
API_TABLES = {
    name: {"path": f"/{name}/{{ds}}-0.json", "records": "data", **options}
    | {"paginate": {"type": "next_url", "next": "next"}}
    for name, options in TABLES.items()
}
FILE_TABLES = {name: {"path": f"{name}/{{ds}}.jsonl", **options} for name, options in TABLES.items()} | {
    "payments": {"index": {"page": "payments/"}, "path": "*.jsonl"}  # A drop folder
}
NOTE_COLUMNS = dict.fromkeys(TABLES, "note") | {"orders__items": "value"}
EDITIONS = ("first", "second")
PERSON = "person11@example.com"

# It is about noon there, so the day does not change under the suite.
ZONE = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 12:+}")
DAYS = [datetime.now(ZONE).date() - timedelta(days=back) for back in (2, 1, 0)]

Version = Literal["absent", "first", "second", "second over first"]
"""What a day holds. The last keeps the keyed rows that the second edition has lost."""
Notes = tuple[str, ...]
"""The `note` of every row of every table, sorted. No two rows of the source have the same one."""

_ROWS = {"orders": 30, "customers": 12, "payments": 12}
_PAGE_ROWS = 12


@dataclass(frozen=True)
class Row:
    table: str
    day: date
    id: int
    edition: str

    @property
    def note(self) -> str:
        return f"{self.table} day {DAYS.index(self.day)} id {self.id} {self.edition}"

    @property
    def email(self) -> str:
        return f"person{self.id}@example.com" if self.table == "orders" else "shop@example.com"

    @property
    def items(self) -> list[str]:
        return [f"{self.note} item {each}" for each in range(self.id % 3 + 1) if self.table == "orders"]

    def document(self) -> dict[str, Any]:
        at = datetime.combine(self.day, time(1, self.id), ZONE)
        items = {"items": self.items} if self.items else {}
        return {"_id": str(at), "id": self.id, "at": at, "note": self.note, "email": self.email, **items}


def day_rows(table: str, day: date, version: Version) -> list[Row]:
    """Neighbouring days share keys. The second edition adds rows, and on past days alters and drops some."""
    if version == "absent":
        return []
    start = DAYS.index(day) * _ROWS[table] // 3
    first = [Row(table, day, number, "first") for number in range(start, start + _ROWS[table])]
    if version == "first":
        return first
    added = [Row(table, day, first[-1].id + more, "second") for more in (1, 2)]
    if day == DAYS[-1]:
        return first + added
    altered = [Row(table, day, row.id, "second") for row in first if row.id % 5]
    is_kept = version == "second over first" and "key" in TABLES[table]
    return altered + added + [row for row in first if is_kept and not row.id % 5]


def dropped_rows(version: Version) -> list[Row]:
    """All that arrives in the drop folder belongs to today, and the second edition only adds a file."""
    earlier = "absent" if version == "absent" else "first"
    return [
        row
        for each in zip(DAYS, (earlier, earlier, version), strict=True)
        for row in day_rows("payments", *each)
    ]


def expected_notes(
    versions: Sequence[Version], is_erased: bool, tables: Iterable[str] = TABLES, *, are_files: bool
) -> Notes:
    rows: list[Row] = []
    for table in tables:
        of_days = [row for each in zip(DAYS, versions, strict=True) for row in day_rows(table, *each)]
        if are_files and table == "payments":
            of_days = dropped_rows(versions[-1])
        rows += {row.id: row for row in of_days}.values() if TABLES[table]["load"] == "merge" else of_days
    kept = [row for row in rows if not (is_erased and row.email == PERSON)]
    return tuple(sorted(note for row in kept for note in (row.note, *row.items)))


def fill_mongodb(url: str) -> None:
    """A database for each edition."""
    with MongoClient(url, w="majority", journal=True) as client:
        for edition, table, documents in _contents():
            client[edition][table].create_index("at")
            client[edition][table].insert_many(documents)


def fill_postgres(url: str) -> None:
    """A schema for each edition."""
    with psycopg.connect(url) as connection:
        for edition, table, documents in _contents():
            items = ", items text[]" if table == "orders" else ""
            connection.execute(
                f"create schema if not exists {edition}; "
                f"create table {edition}.{table} (id int, at timestamptz, note text, email text{items})"
            )
            connection.execute(
                f"insert into {edition}.{table} "
                f"select * from jsonb_populate_recordset(null::{edition}.{table}, %s)",
                [_json(documents)],
            )


def fill_web_server(root: Path) -> None:
    """A folder for each edition, with the API's pages and the files."""
    texts = {}
    for edition, table, day in product(EDITIONS, TABLES, DAYS):
        documents = [row.document() for row in day_rows(table, day, edition)]
        for at in range(0, len(documents), _PAGE_ROWS):
            end = at + _PAGE_ROWS
            page = {"data": documents[at:end], "next": f"{day}-{end}.json" if documents[end:] else None}
            texts[f"{edition}/API/{table}/{day}-{at}.json"] = _json(page)
        for row in dropped_rows(edition) if table == "payments" else day_rows(table, day, edition):
            if row.day == day:
                name = f"{edition}/files/{table}/{day}{row.edition if table == 'payments' else ''}.jsonl"
                texts[name] = f"{texts.get(name, '')}{_json(row.document())}\n"
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
        written = datetime.combine(DAYS[-1], time(2 + name.startswith("second")), ZONE).timestamp()
        os.utime(root / name, (written, written))


def _json(value: object) -> str:
    return json.dumps(value, default=datetime.isoformat)


def _contents() -> Iterator[tuple[str, str, Iterable[dict[str, Any]]]]:
    for edition in EDITIONS:
        for table in TABLES:
            yield edition, table, [row.document() for day in DAYS for row in day_rows(table, day, edition)]
