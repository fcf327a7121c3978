"""What the binlog's reader asks the server in SQL."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.errors import TransientError
from lakehouse.sources.capture.change_log import PositionLostError
from lakehouse.sources.sql.binlog.events import FORMAT, Events, Place
from lakehouse.sources.sql.binlog.statements import Name
from lakehouse.sources.sql.database import Database
from lakehouse.sources.sql.mysql import MySQL

_SETTINGS = {
    "binlog_format": "ROW",
    "binlog_row_image": "FULL",
    "binlog_row_metadata": "FULL",
    "binlog_row_value_options": "",
}
_RIGHTS = {"replication client": "show binary logs", "process": "select 1 from information_schema.innodb_trx"}
_ELSEWHERE = (None, "FEDERATED", "MRG_MYISAM")  # A view has no engine.
_DENIED = (1045, 1227)
_COMMIT_SECONDS = 60
_TEXTS_AT_ONCE, _BYTES_AT_ONCE = 1000, 2**20


class Server:
    """A connection of its own, outside any snapshot."""

    def __init__(self, database: Database) -> None:
        self.database = type(database)(database.url, database.zone)
        self._charsets: dict[int, str] = {}

    def rows(self, statement: str, *parameters: object) -> Sequence[Any]:
        rows = self.database.connection.exec_driver_sql(statement, parameters).all()
        self.database.end()
        return rows

    def variables(self, *names: str) -> dict[str, str]:
        """Those that this version has."""
        return dict(self.rows("show global variables where variable_name in %s", names))

    def events(self, start: Place) -> Events:
        return Events(type(self.database)(self.database.url, self.database.zone), start)

    def end(self) -> Place:
        return Place(*self._status()[:2])

    def started_at(self, file: str) -> int:
        """When a binlog file was begun, which tells it from an earlier one of the same name."""
        with closing(iter(self.events(Place(file, 4)))) as events:
            return next(seconds for kind, seconds, _ in events if kind == FORMAT)

    def await_commits(self) -> None:
        """A transaction is in the binlog before queries see it. Waits for those that are between the two."""
        waiting, deadline = self._committing(), time.monotonic() + _COMMIT_SECONDS
        while waiting:
            if time.monotonic() > deadline:
                raise TransientError(f"MySQL's connection {min(waiting)} has been committing for a minute.")
            time.sleep(0.001)
            waiting &= self._committing()

    def problems(self, tables: Collection[Name]) -> Iterator[str]:
        for database, table in tables:
            query = "select engine from information_schema.tables where table_schema = %s and table_name = %s"
            if any(engine in _ELSEWHERE for (engine,) in self.rows(query, database, table)):
                yield f"{table} only shows other tables' rows, and is not logged. Give it `capture: query`."
        found = self.variables(*_SETTINGS, "version", "log_bin", "log_replica_updates", "log_slave_updates")
        if "mariadb" in found["version"].lower() or "binlog_row_metadata" not in found:
            yield f"`capture: log` needs MySQL 8 or later, and this is {found['version']}. Use a `cursor`."
            return
        for name, wanted in _SETTINGS.items():
            if found[name] != wanted:
                yield f"{name} is {found[name]}. Run: set persist {name} = '{wanted}';"
        if found["log_bin"] != "ON":
            yield "The binlog is off. Put `log_bin = binlog` in the server's my.cnf, and restart it."
            return
        if "OFF" in (found.get("log_replica_updates"), found.get("log_slave_updates")):
            yield (
                "The binlog leaves out what the server replicates. "
                "Put `log_replica_updates = ON` in its my.cnf, and restart it."
            )
        lacking = [right for right, statement in _RIGHTS.items() if _is_denied(self.rows, statement)]
        if _is_denied(self.started_at, ""):
            lacking.append("replication slave")
        if lacking:
            user, _, host = self.rows("select current_user()")[0][0].replace("`", "``").rpartition("@")
            yield f"The user lacks rights. Run: grant {', '.join(lacking)} on *.* to `{user}`@`{host}`;"
        if "replication client" not in lacking:
            databases = {database for database, _ in tables}
            only, ignored = (set(filter(None, each.split(","))) for each in self._status()[2:4])
            for name in sorted(databases - only if only else databases & ignored):
                remedy = f"Put `binlog_do_db = {name}` in" if only else "Take `binlog_ignore_db` out of"
                yield f"The binlog leaves out {name}. {remedy} the server's my.cnf, and restart it."

    def cascades(self, table: Name) -> Sequence[Any]:
        """Each column by which a table follows a parent: its database, table and name there, and two flags.

        They say whether a deletion in the parent changes the table, and whether an update does.
        """
        return self.rows(
            "select k.referenced_table_schema, k.referenced_table_name, k.referenced_column_name, "
            "delete_rule in ('CASCADE', 'SET NULL'), update_rule in ('CASCADE', 'SET NULL') "
            "from information_schema.referential_constraints r join information_schema.key_column_usage k "
            "using (constraint_schema, constraint_name, table_name) where constraint_schema = %s "
            "and k.table_name = %s and k.referenced_table_name is not null",
            *table,
        )

    def is_unique(self, table: Name, key: Collection[str]) -> bool:
        """Whether an index keeps two rows from having the same key."""
        indexes: dict[str, set[str]] = defaultdict(set)
        for index, column in self.rows(
            "select index_name, column_name from information_schema.statistics "
            "where table_schema = %s and table_name = %s and not non_unique",
            *table,
        ):
            indexes[index].add(column)
        return any(columns <= set(key) for columns in indexes.values())

    def has_any(self, table: Name, names: Sequence[str], keys: Sequence[Any]) -> bool:
        """Whether a row has one of these keys."""
        quote = self.database.connection.dialect.identifier_preparer.quote_identifier
        columns, rows = ", ".join(map(quote, names)), ".".join(map(quote, table))
        return bool(self.rows(f"select 1 from {rows} where ({columns}) in %s limit 1", tuple(keys)))

    def to_utf8(self, values: pa.Array, collation: int) -> pa.Array:
        """The server converts, since its character sets differ in places from Python's of the same name."""
        if not self._charsets:
            found = self.rows("select id, character_set_name from information_schema.collations")
            self._charsets = dict(found)
        charset = self._charsets[collation]
        if charset.startswith(("utf8", "binary")):
            return values
        beyond_ascii = "" if charset.startswith(("ucs", "utf", "swe7")) else r"[^\x00-\x7f]"
        is_foreign = pc.match_substring_regex(values, beyond_ascii).fill_null(fill_value=False)
        converted: list[bytes] = []
        for group in _groups(values.filter(is_foreign).to_pylist()):
            casts = (f"cast(convert(_{charset} x'{each.hex()}' using utf8mb4) as binary)" for each in group)
            converted += self.rows(f"select {', '.join(casts)}")[0]
        return pc.replace_with_mask(values, is_foreign, pa.array(converted, pa.binary()))

    def _status(self) -> Any:
        is_renamed = (self.database.connection.dialect.server_version_info or ()) >= (8, 2)
        found = self.rows("show binary log status" if is_renamed else "show master status")
        if not found:
            raise PositionLostError("MySQL's binlog has been turned off")
        return found[0]

    def _committing(self) -> set[int]:
        states = {each.Id: (each.State or "").lower() for each in self.rows("show processlist")}
        return {
            number
            for number, state in states.items()
            if "handler commit" in state or "semi-sync ack" in state
        }


def _is_denied(ask: Any, argument: str) -> bool:
    try:
        ask(argument)
    except MySQL.driver_errors as error:
        if getattr(error, "orig", error).args[0] not in _DENIED:
            raise
        return True
    return False


def _groups(values: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    for end, value in enumerate(values, 1):
        size += len(value)
        if size > _BYTES_AT_ONCE or end - start == _TEXTS_AT_ONCE or end == len(values):
            yield values[start:end]
            start, size = end, 0
