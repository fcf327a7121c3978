"""What the engines that speak Postgres's protocol share: the connection, its errors and the catalog."""

import copy
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from lakehouse.config.project import Project
from lakehouse.config.warehouse import GreenplumConfig, PostgresConfig, RedshiftConfig
from lakehouse.core.columns.types import BIGINT
from lakehouse.core.redaction import redact, remember_secret
from lakehouse.destinations.sql.engines.engine import (
    DBT_SCHEMA,
    DbtTarget,
    Engine,
    MissingTableError,
    Placement,
)
from lakehouse.destinations.sql.relations import OWN_SCHEMA, Relation, SqlType
from lakehouse.errors import ConflictError, DataError, LakehouseError, SetupError, TransientError
from lakehouse.lake.lake import Lake

if TYPE_CHECKING:
    import psycopg

ServerConfig = PostgresConfig | GreenplumConfig | RedshiftConfig

_LOOKS_LIKE_QUERY = re.compile(r"(\s|--.*|/\*[\s\S]*?\*/|\()*+(select|with|values|table)\b", re.IGNORECASE)
_REFUSED = re.compile(r"authentication|password|does not exist|pg_hba|permission denied|certificate")
_DBT_SETTINGS = ("host", "dbname", "user", "sslmode", "sslcert", "sslkey", "sslrootcert")
_ERRORS: dict[tuple[str, ...], type[LakehouseError]] = {
    ("40",): ConflictError,
    ("08", "53", "55P03", "57", "58"): TransientError,
    ("21", "22", "23", "54"): DataError,
    ("42P01", "3F000"): MissingTableError,
}
# By type OID. Any other type, numeric included, is shown as the server spells it.
_RESULT_TYPES = {
    16: pa.bool_(),
    17: pa.binary(),
    **dict.fromkeys((20, 21, 23), pa.int64()),
    **dict.fromkeys((700, 701), pa.float64()),
    1082: pa.date32(),
    1083: pa.time64("us"),
    1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}
NUMERIC_SCALE = b"numeric_scale"
"""In the metadata of a numeric's field: its declared scale, or else 0."""


def _result_field(column: "psycopg.Column") -> pa.Field:
    metadata = {NUMERIC_SCALE: str(max(column.scale or 0, 0))} if column.type_code == 1700 else None
    return pa.field(column.name, _RESULT_TYPES.get(column.type_code, pa.string()), metadata=metadata)


class Server(Engine):
    """The base of the adapters that connect through psycopg."""

    name: ClassVar[str]
    dbt_adapter: ClassVar[str] = "postgres"
    has_roles = True
    error_phrases: ClassVar[dict[str, type[LakehouseError]]] = {}
    """Patterns for the errors that have no SQLSTATE of their own."""
    # Greenplum 6 and Redshift print a double with 15 digits, and it takes 17 to tell every two apart.
    session_settings: ClassVar[str] = "SET timezone TO 'UTC'; SET extra_float_digits TO 2"
    rows_a_fetch: ClassVar[int] = 10_000

    def __init__(self, config: ServerConfig, project: Project, lake: Lake) -> None:
        super().__init__(lake)
        self._url = config.url
        self._open: psycopg.Connection[Any] | None = None

    def _settings(self) -> dict[str, Any]:
        import psycopg
        from psycopg.conninfo import conninfo_to_dict

        url = re.sub(r"^(postgres(ql)?|redshift|greenplum)(\+\w+)?://", "postgresql://", self._url.resolve())
        try:
            settings = conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's message quotes the URL, password and all.
            raise SetupError(
                "`warehouse.url` should look like postgresql://user:password@host/database."
            ) from None
        remember_secret(str(settings.get("password", "")))
        return settings

    @property
    def connection(self) -> "psycopg.Connection[Any]":
        import psycopg

        if self._open is None:
            defaults = {"connect_timeout": 20, "application_name": "lakehouse", "keepalives_idle": 60}
            settings: dict[str, Any] = defaults | self._settings() | {"client_encoding": "utf8"}
            try:
                self._open = psycopg.connect(**settings, autocommit=True, prepare_threshold=None)
            except psycopg.Error as error:
                kind = SetupError if _REFUSED.search(str(error)) else TransientError
                raise kind(redact(f"{self.name}: {error}")) from None
            self.execute(self.session_settings)
        return self._open

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open = None

    @contextmanager
    def handed_over(self) -> Iterator[None]:
        """Lets one run of dbt in at a time, since two would corrupt an incremental model. Loads go on."""
        holder = copy.copy(self)
        holder._open = None  # A connection of its own, whose end releases the lock.
        with closing(holder):
            holder._lock_for_dbt()
            yield

    @abstractmethod
    def _lock_for_dbt(self) -> None: ...

    def dbt_target(self) -> DbtTarget:
        settings = self._settings()
        target = {
            "type": self.dbt_adapter,
            **{name: settings[name] for name in _DBT_SETTINGS if name in settings},
            "port": int(settings.get("port", 5432)),
            "password": "{{ env_var('DBT_ENV_SECRET_WAREHOUSE_PASSWORD') }}",
            "schema": DBT_SCHEMA,
            "threads": 4,
        }
        return target, {"DBT_ENV_SECRET_WAREHOUSE_PASSWORD": str(settings.get("password", ""))}

    @contextmanager
    def errors(self) -> Iterator[None]:
        import psycopg

        try:
            yield
        except psycopg.Error as error:
            is_lost = self._open is not None and self._open.closed
            if is_lost:
                self.close()
            kind = TransientError if is_lost else self._classify(error)
            raise kind(redact(f"{self.name}: {error}")) from None

    def _classify(self, error: "psycopg.Error") -> type[LakehouseError]:
        for pattern, kind in self.error_phrases.items():
            if re.search(pattern, str(error)):
                return kind
        state = error.sqlstate or ""
        return next((kind for states, kind in _ERRORS.items() if state.startswith(states)), SetupError)

    def execute(self, statement: str) -> int:
        with self.errors():
            return self.connection.execute(statement.encode()).rowcount

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.errors():
            return self.connection.execute(query.encode()).fetchall()

    def first_row(self, statement: str, values: Sequence[Any]) -> tuple[Any, ...] | None:
        import psycopg

        with self.errors(), psycopg.RawCursor(self.connection) as cursor:
            cursor.execute(statement.encode(), values or None)
            return cursor.fetchone() if cursor.description else None

    def stream(self, query: str) -> Iterator[pa.RecordBatch]:
        with self.errors(), ExitStack() as stack:
            cursor = self._server_cursor(query, stack) or self._run(self.connection.cursor(), query, stack)
            schema = pa.schema(map(_result_field, cursor.description or ()))
            while True:
                rows = cursor.fetchmany(self.rows_a_fetch) if schema.names else []
                arrays = [pa.array([row[at] for row in rows], kind) for at, kind in enumerate(schema.types)]
                yield pa.record_batch(arrays, schema=schema)
                if len(rows) < self.rows_a_fetch:
                    return

    def _server_cursor(self, query: str, stack: ExitStack) -> "psycopg.Cursor[Any] | None":
        """Only a single query can have one. Declaring it runs nothing, so trying is safe."""
        import psycopg

        with suppress(psycopg.ProgrammingError, psycopg.NotSupportedError), ExitStack() as attempt:
            if _LOOKS_LIKE_QUERY.match(query):
                attempt.enter_context(self.connection.transaction())
                cursor = self._run(self.connection.cursor("result"), query, attempt)
                stack.enter_context(attempt.pop_all())
                return cursor
        return None

    def _run(self, cursor: "psycopg.Cursor[Any]", query: str, stack: ExitStack) -> "psycopg.Cursor[Any]":
        from psycopg.types.string import TextLoader

        for known in cursor.adapters.types:
            for oid in {known.oid, known.array_oid} - {0, *_RESULT_TYPES}:
                cursor.adapters.register_loader(oid, TextLoader)
        return stack.enter_context(cursor).execute(query.encode())

    def _lock_table(self, name: str = "load_lock") -> Relation:
        """An empty table that serves as a lock, for engines without advisory locks."""
        table = self.relation(OWN_SCHEMA, name)
        self.describe([table])
        if not table.exists:
            try:
                self.create(table, {"unused": SqlType(BIGINT)}, Placement())
            except (DataError, SetupError) as error:
                if "already exists" not in str(error):
                    raise
                raise ConflictError(f"Another run is setting the warehouse up. {error}") from error
        return table

    def _create_schema(self, namespace: tuple[str, ...]) -> None:
        # IF NOT EXISTS would need the right to create schemas even where an administrator has made this one.
        if not self.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.literal(namespace[0])}"):
            super()._create_schema(namespace)

    def _catalog(self, tables: Sequence[tuple[str, str]]) -> Iterable[tuple[str, str, str, str]]:
        schemas, names = (
            ", ".join(map(self.literal, sorted(set(part)))) for part in zip(*tables, strict=True)
        )
        found = self.rows(
            "SELECT n.nspname, c.relname, a.attname, format_type(a.atttypid, a.atttypmod) "
            "FROM pg_attribute AS a JOIN pg_class AS c ON c.oid = a.attrelid "
            "JOIN pg_namespace AS n ON n.oid = c.relnamespace "
            f"WHERE n.nspname IN ({schemas}) AND c.relname IN ({names}) "
            "AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
        )
        wanted = set(tables)
        return [row for row in found if row[:2] in wanted]
