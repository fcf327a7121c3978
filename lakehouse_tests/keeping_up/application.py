"""An application that does random things to its database, well-behaved and not."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count

HONEST = ("insert", "update", "commit_late")
"""What a cursor sees by itself."""
HIDDEN = (
    *("backdate", "update_quietly", "restore", "clear_cursor", "postdate"),
    *("delete", "reinsert", "change_key"),
)
MIGRATIONS = ("add_column", "rename_column", "drop_column", "retype_column")
ODDITIES = ("reuse_column", "swap_columns", "retype_cursor", "respell_key", "duplicate")

CURSOR = "updated_at"
_WORDS = ("new", "paid", "O'Neil", "żółć", "a,b", "two\nlines", "NULL", " padded ")
_FEWEST_ROWS = 8
_RETYPINGS = {
    "int": [("bigint", int), ("decimal", Decimal), ("text", str)],
    "bigint": [("text", str)],
    "decimal": [("text", str)],
    "zoneless": [("date", lambda value: date.fromisoformat(str(value)[:10]))],
}


@dataclass
class Table:
    name: str
    identity: dict
    """The columns by which the application finds a row, with their kinds."""
    has_key: bool = True
    cursor: str | None = None
    columns: dict = field(
        default_factory=lambda: {"amount": "int", "price": "decimal", "note": "text", "due": "zoneless"}
    )
    rows: list = field(default_factory=list)
    """The identities of those that it holds."""
    deleted: list = field(default_factory=list)
    backups: list = field(default_factory=list)
    """Rows as they once were."""
    writes: int = 0
    """The most versions that its history may have."""
    former_columns: list = field(default_factory=list)
    cursor_kind: str | None = None
    """Once it has been retyped."""


class Application:
    """Each behaviour is a method that takes a table. `now` is the time, which the caller moves."""

    def __init__(self, store, random, now, zone):
        """With a `zone`, cursors are written in it and do not say so."""
        self.store, self.random, self.now, self.zone = store, random, now, zone
        self.tables = {}
        self.history = []
        self._numbers = count(1)
        self._latest = self._clock(now - timedelta(days=900))

    def create(self, table):
        self.tables[table.name] = table
        self.define(table)
        for _ in range(_FEWEST_ROWS + 4):
            self._insert(table, self._past())

    def define(self, table):
        cursor = (
            {table.cursor: table.cursor_kind or ("zoneless" if self.zone else "zoned")}
            if table.cursor
            else {}
        )
        key = list(table.identity) if table.has_key else []
        self.store.create(table.name, table.identity | cursor | table.columns, key)

    def act(self, behaviour, table):
        detail = getattr(self, behaviour)(table)
        table.writes += behaviour in HIDDEN  # Both the cursor's day and a sweep may find it.
        self.history.append(f"{self.now:%F %T} {behaviour} {table.name} {detail}")

    def insert(self, table):
        return self._insert(table, self._stamp())

    def update(self, table):
        if not table.has_key and table.cursor:  # Its cursor is a time of creation.
            return self.insert(table)
        return self._update(table, self._values(table, some=True) | self._cursor(table, self._stamp()))

    def commit_late(self, table):
        """Within the default `lookback`."""
        return self._insert(table, self._clock(self.now - timedelta(minutes=self.random.randrange(40))))

    def backdate(self, table):
        return self._insert(table, self._past())

    def update_quietly(self, table):
        return self._update(table, self._values(table, some=True))

    def restore(self, table):
        """A row goes back to an older version, cursor and all."""
        if not table.backups:
            return None
        where, former = self.random.choice(table.backups)
        known = {name: value for name, value in former.items() if name in (*table.columns, table.cursor)}
        return self._update(table, known, where) if where in table.rows and known else None

    def clear_cursor(self, table):
        return self._misdate(table, None)

    def postdate(self, table):
        ahead = self.random.choice([timedelta(hours=3), timedelta(days=2), timedelta(days=4000)])
        return self._misdate(table, self._clock(self.now + ahead))

    def delete(self, table):
        if len(table.rows) <= _FEWEST_ROWS:
            return self.insert(table)
        where = table.rows.pop(self.random.randrange(len(table.rows)))
        table.deleted.append(where)
        self.store.delete(table.name, where)
        return where

    def reinsert(self, table):
        if not table.deleted:
            return self.delete(table)
        where = table.deleted.pop(self.random.randrange(len(table.deleted)))
        return self._insert(table, self.random.choice([self._stamp(), self._past()]), where)

    def change_key(self, table):
        where, new = table.rows.pop(self.random.randrange(len(table.rows))), self._identity(table)
        table.rows.append(new)
        return self._update(table, new, where)

    def add_column(self, table, name=None):
        name, kind = name or f"extra_{next(self._numbers)}", self.random.choice(["int", "text", "decimal"])
        default = self.random.choice([None, "basic" if kind == "text" else self._value(kind)])
        table.columns[name] = kind
        self.store.add_column(table.name, name, kind, default)
        return name, kind, default

    def rename_column(self, table):
        old, new = self.random.choice(list(table.columns)), f"renamed_{next(self._numbers)}"
        table.columns[new] = table.columns.pop(old)
        table.former_columns.append(old)
        self.store.rename_column(table.name, old, new)
        return old, new

    def drop_column(self, table):
        if len(table.columns) < 3:
            return self.add_column(table)
        del table.columns[name := self.random.choice(list(table.columns))]
        table.former_columns.append(name)
        self.store.drop_column(table.name, name)
        return name

    def retype_column(self, table):
        if not (names := [name for name, kind in table.columns.items() if kind in _RETYPINGS]):
            return None
        name = self.random.choice(names)
        table.columns[name], convert = self.random.choice(_RETYPINGS[table.columns[name]])
        table.backups.clear()
        self.store.retype_column(table.name, name, table.columns[name], convert)
        return name, table.columns[name]

    def reuse_column(self, table):
        """A new column gets the name of a former one, and any type."""
        if not table.former_columns:
            return self.drop_column(table)
        table.backups.clear()
        table.writes += len(table.rows)  # Between two runs, that may look like an update.
        return self.add_column(table, table.former_columns.pop())

    def swap_columns(self, table):
        first, second = self.random.sample(list(table.columns), 2)
        for old, new in ((first, "spare"), (second, first), ("spare", second)):
            table.columns[new] = table.columns.pop(old)
            self.store.rename_column(table.name, old, new)
        table.backups.clear()
        table.writes += len(table.rows)
        return first, second

    def retype_cursor(self, table):
        if table.cursor and self.store.has_schema:
            table.cursor_kind = self.random.choice(["date", "zoneless", "zoned"])
            self.store.retype_column(table.name, table.cursor, table.cursor_kind, None)
        return table.cursor_kind

    def respell_key(self, table):
        """To MySQL it is the same key."""
        where = table.rows.pop(self.random.randrange(len(table.rows)))
        new = {name: value.swapcase() if isinstance(value, str) else value for name, value in where.items()}
        table.rows.append(new)
        return self._update(table, new | self._cursor(table, self._stamp()), where)

    def duplicate(self, table):
        """Rows that are the same in every column."""
        if table.has_key:
            return self.update(table)
        row = self._insert(table, self.random.choice([self._stamp(), self._past()]))
        self.store.insert(table.name, row)
        return row

    def _misdate(self, table, stamp):
        if self.random.random() < 0.5:
            return self._insert(table, stamp)
        return self._update(table, self._values(table, some=True) | self._cursor(table, stamp))

    def _insert(self, table, stamp, where=None):
        where = where or self._identity(table)
        values = self._cursor(table, stamp) | self._values(table)
        self.store.insert(table.name, where | values)
        table.rows.append(where)
        table.backups.append((where, values))
        table.writes += 1
        return where | values

    def _update(self, table, changes, where=None):
        # Half of the changes go to the same few rows, so that behaviours meet.
        where = where or self.random.choice(table.rows[: self.random.choice([3, None])])
        self.store.update(table.name, where, changes)
        table.writes += 1
        return where, changes

    def _identity(self, table):
        number = next(self._numbers)
        return {
            name: self.random.choice(["north", "south"]) if kind == "text" else number
            for name, kind in table.identity.items()
        }

    def _values(self, table, some=False):
        names = self.random.sample(list(table.columns), 1) if some else table.columns
        return {
            name: self._value(table.columns[name]) if self.random.random() < 0.9 else None for name in names
        }

    def _value(self, kind):
        number = self.random.randrange(-50, 5000)
        moment = datetime(2020, 1, 1) + timedelta(hours=number)
        others = {"decimal": Decimal(number).scaleb(-2), "zoneless": moment, "date": moment.date()}
        return self.random.choice(_WORDS) if kind == "text" else others.get(kind, number)

    def _cursor(self, table, stamp):
        return {table.cursor: stamp} if table.cursor else {}

    def _clock(self, moment):
        return moment.astimezone(self.zone).replace(tzinfo=None) if self.zone else moment.astimezone(UTC)

    def _stamp(self):
        """It rises even where the clocks go back."""
        self._latest = max(self._clock(self.now), self._latest + timedelta(seconds=1))
        return self._latest

    def _past(self):
        return self._clock(self.now - timedelta(hours=self.random.choice([2, 9, 30, 70, 170, 9000])))
