"""A logical replication slot: the server keeps its log from the slot's position on, until told otherwise."""

import secrets
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.rows import namedtuple_row

from lakehouse.errors import SetupError, TransientError
from lakehouse.sources.capture.change_log import Position, PositionLostError
from lakehouse.sources.sql.postgres import Postgres

_BUSY_SECONDS = 60
_OPEN_TRANSACTIONS = "10min"
_SEGMENT_BYTES = 16 * 2**20
_STATE = """
select active_pid, wal_status, confirmed_flush_lsn::text as confirmed,
    database = current_database() as is_here, (pg_current_wal_lsn() - restart_lsn)::bigint as retained,
    (select oid from pg_publication where pubname = slot_name) as publication,
    (select system_identifier::text from pg_control_system()) as server
from pg_replication_slots where slot_name = %s
"""


def to_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def spell_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class Slot:
    """Its publication has the same name. A position has the `lsn`, and says whose log that is."""

    def __init__(self, database: Postgres, name: str) -> None:
        self.name = name
        self._database = database
        self._decoding = Postgres(database.url, database.zone)
        self._acknowledger: psycopg.Connection[Any] | None = None

    def state(self) -> Any:
        """None if there is no such slot."""
        with self._database.driver.cursor(row_factory=namedtuple_row) as cursor:
            return cursor.execute(_STATE, [self.name]).fetchone()

    def idle_state(self) -> Any:
        """One process at a time can use a slot."""
        self._await_acknowledgement()
        deadline = time.monotonic() + _BUSY_SECONDS
        while (state := self.state()) and state.active_pid and time.monotonic() < deadline:
            time.sleep(0.05)
        return state

    @contextmanager
    def exporting(self, *, is_new: bool) -> Iterator[tuple[str, Position]]:
        """Makes the slot, or a temporary one. Gives a snapshot for others to take over, and its position."""
        slot = f'"{self.name}"' if is_new else f"lakehouse_{secrets.token_hex(8)} TEMPORARY"
        with closing(self._database.connect(replication="database")) as link:
            link.execute(f"set statement_timeout = 0; set lock_timeout = '{_OPEN_TRANSACTIONS}'")
            try:
                made = link.execute(f"CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT")
            except psycopg.errors.LockNotAvailable:
                raise TransientError(
                    f"A snapshot waited {_OPEN_TRANSACTIONS} for a transaction of the database to end. "
                    "pg_stat_activity shows it, with the oldest backend_xid."
                ) from None
            _, lsn, exported, _ = made.fetchall()[0]
            if (state := self.state()) is None:
                raise TransientError(f"The slot {self.name} was dropped just now.")
            yield (
                exported,
                {"lsn": lsn, "slot": self.name, "server": state.server, "publication": state.publication},
            )

    def end_of_log(self, start: int) -> int:
        """Only what is on disk can be read. With `synchronous_commit` off, a commit may not be there yet."""
        connection = self._database.driver
        query = "select pg_current_wal_flush_lsn()::text, pg_current_wal_insert_lsn()::text"
        flushed, written = map(to_lsn, connection.execute(query).fetchall()[0])
        if is_long := written - start > _SEGMENT_BYTES:  # A slot frees the log only up to such a record.
            with suppress(psycopg.errors.InsufficientPrivilege, psycopg.errors.UndefinedFunction):
                connection.execute("select pg_log_standby_snapshot()")
        if is_long or written > flushed:
            with suppress(psycopg.errors.InsufficientPrivilege, psycopg.errors.ReadOnlySqlTransaction):
                connection.execute(
                    "select set_config('synchronous_commit', 'local', true), "
                    "pg_logical_emit_message(true, 'lakehouse', '')"
                )
            flushed = to_lsn(connection.execute(query).fetchall()[0][0])
        return flushed

    def require(self, position: Position, state: Any, end: int) -> None:
        """The server would start from wherever the slot is, without a word."""
        name, lsn = self.name, position["lsn"]
        if name != (former := position["slot"]):
            fault = (
                f"the position {lsn} is of the slot {former}. Unless another lake reads that, run: "
                f"SELECT pg_drop_replication_slot('{former}'); DROP PUBLICATION {former};"
            )
        elif state is None or not state.is_here:
            fault = f"the slot {name} is gone, with the changes since {lsn}"
        elif state.server != position["server"]:
            fault = f"the position {lsn} is another server's"
        elif state.wal_status == "lost":
            fault = f"the server has given up the slot {name}, with the changes since {lsn}"
        elif state.confirmed is None or to_lsn(state.confirmed) > to_lsn(lsn):
            fault = (
                f"the slot {name} starts at {state.confirmed}, so the changes from {lsn} to there are gone"
            )
        elif state.publication != position["publication"]:
            fault = f"the publication {name} was dropped, so changes since {lsn} were not published"
        elif end < to_lsn(lsn):
            fault = f"the log ends at {spell_lsn(end)}, before the position {lsn}, as after a restore"
        else:
            return
        raise PositionLostError(fault)

    def messages(self, end: int) -> Generator[pa.Array, None, None]:
        """From the slot's position to a little past `end`. The slot stays where it is.

        The replication protocol would send them one by one, which costs the server five times as much.
        """
        with self._decoding.translating_errors(f"the slot {self.name}"):
            self._decoding.begin()
            self._decoding.run("set local statement_timeout = 0")
            for batch in self._decoding.arrow(
                f"select data from pg_logical_slot_peek_binary_changes('{self.name}', '{spell_lsn(end)}', "
                f"null, 'proto_version', '1', 'publication_names', '{self.name}')"
            ):
                yield batch.column(0)
            self._decoding.end()

    def advance(self, lsn: int) -> None:
        """The server reads the log again for this, so the run goes on meanwhile."""
        state = self.idle_state()
        if state and state.confirmed and (distance := lsn - to_lsn(state.confirmed)) > 0:
            # The first call only confirms the position. The second frees the log before it.
            advance = f"select pg_replication_slot_advance('{self.name}', '{spell_lsn(lsn)}');"
            if self._acknowledger is None:
                self._acknowledger = self._database.connect()
                self._acknowledger.execute("set statement_timeout = 0")
            self._acknowledger.pgconn.send_query(advance.encode() * (1 + (distance > _SEGMENT_BYTES)))

    def _await_acknowledgement(self) -> None:
        """If it has failed, the next one makes up for it. Until then, the retained bytes show it."""
        if self._acknowledger:
            link = self._acknowledger.pgconn
            while link.get_result():
                pass
            if link.status != psycopg.pq.ConnStatus.OK:
                self._acknowledger.close()
                self._acknowledger = None

    def drop(self) -> bool:
        """Returns whether there was one."""
        if state := self.idle_state():
            if not state.is_here:
                raise SetupError(
                    f"The slot {self.name} belongs to another database. Give the source another `slot`, "
                    f"or run there: SELECT pg_drop_replication_slot('{self.name}');"
                )
            self._database.driver.execute("select pg_drop_replication_slot(%s)", [self.name])
        return bool(state)

    def close(self) -> None:
        self._await_acknowledgement()
        if self._acknowledger:
            self._acknowledger.close()
            self._acknowledger = None
        self._decoding.close()
