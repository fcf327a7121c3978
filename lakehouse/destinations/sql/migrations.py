"""`migrations/*.sql`: each runs once, in the order of their names, in a transaction of its own."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from lakehouse.config import days
from lakehouse.config.project import Project
from lakehouse.destinations.sql.engines.engine import Engine, MissingTableError
from lakehouse.destinations.sql.records import Records
from lakehouse.destinations.sql.relations import OWN_SCHEMA
from lakehouse.errors import PermanentError, SetupError

logger = logging.getLogger(__name__)

_COMMENTS_AND_TEXT = re.compile(r"--.*|/\*[\s\S]*?\*/|'[^']*'|(\$\w*\$)[\s\S]*?\1")
_ENDS_TRANSACTION = re.compile(r"(^|;)\s*(begin|start\s+transaction|commit|rollback)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Migration:
    """One file of `migrations/`."""

    name: str
    text: str

    @classmethod
    def read(cls, path: Path) -> "Migration":
        try:
            # Reading as text evens out line ends, so a checkout on another system is no edit.
            return cls(path.name, path.read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise SetupError(f"migrations/{path.name} cannot be read as UTF-8 text: {error}") from error

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


class Migrations:
    """Runs the project's migrations that the warehouse has no record of."""

    def __init__(self, engine: Engine, project: Project) -> None:
        self._engine = engine
        self._project = project
        self._applied: list[Migration] = []

    def run(self) -> None:
        """Stops short at a migration that needs a table which has yet to be loaded."""
        migrations = list(
            map(Migration.read, sorted(self._project.folder.glob("migrations/[!.]*.sql"), key=_order))
        )
        if migrations == self._applied:
            return
        try:
            while self._run_next(migrations):
                pass
        except MissingTableError as error:
            logger.info("%s It waits for that table's first load.", error)
        else:
            self._applied = migrations

    def _run_next(self, migrations: list[Migration]) -> bool:
        with self._engine.transaction(OWN_SCHEMA):
            records = Records(self._engine)
            records.create()
            applied = dict(self._engine.rows(f"SELECT name, checksum FROM {records.relations['migrations']}"))
            for each in migrations:
                if applied.get(each.name, each.checksum) != each.checksum:
                    raise SetupError(
                        f"migrations/{each.name} was edited after it ran. "
                        "Restore it, and put the change in a new file."
                    )
            if pending := next((each for each in migrations if each.name not in applied), None):
                self._execute(pending)
                records.add("migrations", [(pending.name, pending.checksum, days.now())])
        return pending is not None

    def _execute(self, migration: Migration) -> None:
        code = _COMMENTS_AND_TEXT.sub(" ", migration.text)
        if _ENDS_TRANSACTION.search(code):
            raise SetupError(
                f"migrations/{migration.name} already runs in a transaction. Remove its BEGIN and COMMIT."
            )
        awaits_table = self._names_unloaded_table(code)
        try:
            if code.strip():
                self._engine.run_script(migration.text)
        except PermanentError as error:
            kind = MissingTableError if isinstance(error, MissingTableError) and awaits_table else SetupError
            raise kind(f"migrations/{migration.name} failed, and was undone. {error}") from error

    def _names_unloaded_table(self, code: str) -> bool:
        named = [
            self._engine.relation(schema, name)
            for schema, name in set(re.findall(r"(?=\b(\w+)\.(\w+))", code.replace('"', "").lower()))
            if schema in self._project.sources
            and any(
                name == table or name.startswith(f"{table}__")
                for table in self._project.sources[schema].tables
            )
        ]
        if named:
            self._engine.describe(named)
        return not all(relation.exists for relation in named)


def _order(path: Path) -> list[str | int]:
    """`2_b.sql` comes before `10_a.sql`."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", path.name))]
