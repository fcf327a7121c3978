"""What a run imports, and when."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lakehouse.core.interpreter import import_arrow_alone
from lakehouse.core.user_code import load_function
from lakehouse.errors import SetupError

if TYPE_CHECKING:
    from lakehouse.config.project import Project, Table


def spare_imports(project: "Project", tables: "list[Table[Any]]") -> None:
    """Saves what only checks and the project's own code can need. Call it before Arrow is imported."""
    may_use_it = (
        each.checks or each.config.transform or each.source.config.runs_user_code for each in tables
    )
    if not (project.asset_files or any(may_use_it)):
        import_arrow_alone()


def import_user_code(tables: "Iterable[Table[Any]]") -> None:
    """Before tables are looked at on other threads: a module may open what only its own thread can use."""
    for table in tables:
        table.config.has_own_position  # noqa: B018 - a Python source imports its function to tell
        if table.config.transform:
            with suppress(SetupError):  # Whatever needs it reports that.
                load_function(table.config.transform, table.source.project.folder)
