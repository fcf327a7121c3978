"""Leaves out of a process the imports that its tables cannot need."""

from typing import TYPE_CHECKING, Any

from lakehouse.core.interpreter import import_arrow_alone

if TYPE_CHECKING:
    from lakehouse.config.project import Project, Table


def spare_imports(project: "Project", tables: "list[Table[Any]]") -> None:
    """Saves what only checks and the project's own code can need. Call it before Arrow is imported."""
    may_use_it = (
        each.checks or each.config.transform or each.source.config.runs_user_code for each in tables
    )
    if not (project.asset_files or any(may_use_it)):
        import_arrow_alone()
