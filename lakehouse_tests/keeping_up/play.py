"""Plays a random application against `lakehouse add` and `lakehouse run`, and compares after each run.

Play(SqlStore(postgres_url), tmp_path, monkeypatch, seed=7, source={"capture": "log"}).rounds(5)
"""

from collections import Counter
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from random import Random
from zoneinfo import ZoneInfo

import yaml

from lakehouse_tests.clock import set_time
from lakehouse_tests.keeping_up.application import (
    CURSOR,
    HIDDEN,
    HONEST,
    MIGRATIONS,
    ODDITIES,
    Application,
    Table,
)
from lakehouse_tests.project import ProjectFolder

INCIDENTS = ("empty_table", "drop_table", "create_table")
COMMANDS = ("rebuild", "resync", "verify", "refresh")
SETTINGS = ("not_atomic", "checksums", "state_zone")
EVERYTHING = (*HONEST, *HIDDEN, *MIGRATIONS, *ODDITIES, *INCIDENTS, *COMMANDS, *SETTINGS)

ZONES = ("UTC", "Asia/Tokyo", "America/Los_Angeles", "Europe/Berlin", "Asia/Kathmandu", "Pacific/Kiritimati")
_STARTS = ("2024-01-10", "2024-03-08", "2024-03-29", "2024-10-25", "2024-11-01")  # Clocks change after most.
_PAUSES = (1, 20, 90, 400, 700, 1440, 1500, 3000)  # minutes

# Each table, and the user's edits to what `add` wrote for it.
TABLES = {
    "orders": ({"identity": {"id": "int"}, "cursor": CURSOR}, {}),
    "order_lines": ({"identity": {"shop": "text", "line": "int"}, "cursor": CURSOR}, {}),
    "products": ({"identity": {"id": "int"}}, {}),
    "remarks": ({"identity": {"line": "int"}, "has_key": False}, {}),
    "customers": ({"identity": {"id": "int"}, "cursor": CURSOR}, {"load": "scd2"}),
    "visits": (
        {"identity": {"line": "int"}, "has_key": False, "cursor": "created_at"},
        {"cursor": "created_at"},
    ),
    "payments": ({"identity": {"id": "int"}, "cursor": CURSOR}, {"deletes": "keep"}),
    "tickets": ({"identity": {"id": "bigint"}}, {"cursor": "id"}),
}
KEYED = ("orders", "order_lines", "products", "customers")


class Play:
    """`source` and `table` are options on top of what `add` wrote, the latter for tables with a cursor."""

    def __init__(
        self,
        store,
        folder,
        monkeypatch,
        seed,
        behaviours=EVERYTHING,
        tables=tuple(TABLES),
        source=None,
        table=None,
    ):
        self.store, self.monkeypatch, self.behaviours = store, monkeypatch, behaviours
        self.random = random = Random(seed)
        now = datetime.fromisoformat(random.choice(_STARTS)).replace(tzinfo=UTC)
        now += timedelta(minutes=random.randrange(1440))
        self.zone = ZoneInfo(random.choice(ZONES))
        clock = random.choice([None, self.zone, *map(ZoneInfo, random.sample(ZONES, 2))])
        self.application = Application(store, random, now, clock)
        self.application.history.append(f"seed {seed}: the project is in {self.zone}, cursors in {clock}")
        self._start_date = start_date = str(
            now.astimezone(self.zone).date() - timedelta(days=random.randrange(3))
        )
        self.project = ProjectFolder(folder, timezone=self.zone.key, start_date=start_date)
        self._source, self._table, self._failing = dict(source or {}), table or {}, {}
        # Only a sweep finds rows from a clock that is ahead before their day begins.
        if clock and (random.random() < 0.2 or (not set(HIDDEN) & set(behaviours) and self._is_ahead(clock))):
            self._source["cursor_timezone"] = clock.key
        if "not_atomic" in behaviours and random.random() < 0.3:
            self._source["atomic"] = False
        if "checksums" in behaviours and random.random() < 0.5:  # As for a large table.
            monkeypatch.setattr("lakehouse.pipeline.sweep.sweep._LEAST_ROWS_FOR_CHECKSUMS", 0)
            monkeypatch.setattr("lakehouse.pipeline.sweep.checksums._BUCKET_ROWS", 3)
            self.application.history.append("with checksums")
        self._kept, self._must_fail = set(), False
        for name in tables:
            self.application.create(Table(name, **TABLES[name][0]))
        self._command("add", *store.address, "--name", "app")
        self._edit()

    def rounds(self, count):
        with closing(self.store):
            try:
                self.run()
                for _ in range(count):
                    self._round()
            except BaseException as error:
                error.add_note("\n".join([*self.application.history, self._file.read_text()]))
                raise

    def run(self):
        output = self._command("run", status=int(bool(self._failing and self._must_fail)))
        self.application.history.append(output)
        for name in self._failing if self._must_fail else ():
            assert f"failed: app.{name}" in output
        self.compare()

    def compare(self):
        for name, table in self.application.tables.items():
            rows = self.project.rows("sql", f"select * from app.{name}")
            if rows and "_valid_to" in rows[0]:
                assert len(rows) <= table.writes or not self.store.has_schema, f"{name} has invented history"
                rows = [row for row in rows if row["_valid_to"] is None]
            if name == "payments":
                rows = self._without_kept(table, rows)
            loaded = Counter(self._comparable(name, row) for row in rows)
            expected = self._failing.get(name) or self._held(name)
            assert loaded == expected, (
                f"{name}: only in the source: {list(expected - loaded)}\n"
                f"only in the warehouse: {list(loaded - expected)}"
            )

    def _without_kept(self, table, rows):
        """With `deletes: keep` no key may leave, and dropped columns may keep their values."""
        ids = {row["id"] for row in rows}
        assert self._kept <= ids, f"{table.name} has lost {self._kept - ids}"
        self._kept, live = ids, {where["id"] for where in table.rows}
        former = dict.fromkeys(table.former_columns if self.store.has_schema else ())
        return [row | former for row in rows if row["id"] in live]

    def _round(self):
        application, random = self.application, self.random
        chosen = [each for each in self.behaviours if random.random() < 0.5]
        incident = random.choice([None, None, *(each for each in chosen if each in INCIDENTS)])
        if incident and incident != "create_table":
            self._lose_table(incident)
        actions = [each for each in chosen if each in (*HONEST, *HIDDEN) for _ in range(4)]
        actions += [each for each in chosen if each in MIGRATIONS and random.random() < 0.6]
        actions += [each for each in chosen if each in ODDITIES and random.random() < 0.5]
        random.shuffle(actions)
        pause = timedelta(minutes=random.choice(_PAUSES))
        for behaviour in actions:
            application.now += timedelta(seconds=int(pause.total_seconds()) // len(actions))
            application.act(behaviour, random.choice(list(application.tables.values())))
        application.now += timedelta(minutes=1)
        if incident == "create_table":
            application.create(Table(f"later_{len(application.tables)}", **TABLES["orders"][0]))
            self._command("add", "app", "--update")
            self._edit()
        if "state_zone" in chosen and application.zone and random.random() < 0.3:
            self._source["cursor_timezone"] = application.zone.key
            application.history.append("cursor_timezone is set")
            self._edit()
        self.run()
        command = random.choice([None, *(each for each in chosen if each in COMMANDS)])
        if command == "refresh":
            self._command("run", "--from", self._start_date, "--refresh")
            self.run()
        elif command:
            table = random.choice(list(application.tables))
            self._command(*(("verify", "--source") if command == "verify" else (command, f"app.{table}")))
            self.compare()

    def _lose_table(self, incident):
        """As a reload does, for the time of one run. The table keeps its rows, and the others go on."""
        application, store = self.application, self.store
        table = self.random.choice(list(application.tables.values()))
        rows, self._failing = store.rows(table.name), {table.name: self._held(table.name)}
        self._must_fail = incident == "drop_table" or table.name != "payments"  # That one may be purged.
        if incident == "drop_table":
            store.drop(table.name)
        else:
            store.delete(table.name, {})
        application.history.append(f"{incident} {table.name}")
        application.now += timedelta(minutes=self.random.choice(_PAUSES))
        for other in application.tables.values():
            if other is not table:
                application.act("insert", other)
        self.run()
        self._failing = {}
        if incident == "drop_table":
            application.define(table)
        for row in rows:
            store.insert(table.name, row, as_stored=True)
        table.writes += len(rows)

    def _command(self, *arguments, status=0):
        set_time(self.monkeypatch, f"{self.application.now:%F %T}")
        self.application.history.append(f"{self.application.now:%F %T} lakehouse {' '.join(arguments[:2])}")
        return self.project.cli(*arguments, status=status).output

    @property
    def _file(self):
        return self.project.folder / "sources/app.yaml"

    def _edit(self):
        written = yaml.safe_load(self._file.read_text())
        edited = written | self._source | {"tables": {}}
        for name, options in written["tables"].items():
            options = (options or {}) | TABLES.get(name, ((), {}))[1]
            if not self.store.has_schema and name == "visits" and self.application.zone:
                options["cursor_type"] = "text"
            edited["tables"][name] = options | (self._table if "cursor" in options else {})
        if edited != written:
            self._file.write_text(yaml.safe_dump(edited, sort_keys=False))

    def _is_ahead(self, clock):
        moments = (self.application.now + timedelta(days=days) for days in (0, 30))
        return any(
            each.astimezone(clock).utcoffset() > each.astimezone(self.zone).utcoffset() for each in moments
        )

    def _held(self, name):
        return Counter(self._comparable(name, row) for row in self.store.rows(name))

    def _comparable(self, table, row):
        """A column that the source lacks must be null. Documents may mix types, which `__text` allows for."""
        suffix = "" if self.store.has_schema else "__text"
        if table == "customers":  # In `scd2`, a new cursor alone makes no new version.
            row = row | {CURSOR: None}
        return tuple(
            sorted(
                (name.removesuffix(suffix), _plain(value))
                for name, value in row.items()
                if value is not None and (name == "_id" or not name.startswith("_"))
            )
        )


def _plain(value):
    """The same text for equal values, as a driver or the command's JSON gives them."""
    text = str(value)
    with suppress(InvalidOperation):
        return f"{Decimal(text).normalize():f}"
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return str(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    return text
