"""Suggests `capture: log` for a database that is ready for it."""

from contextlib import closing, suppress

from pydantic import ValidationError

from lakehouse.config.project import Project, Source
from lakehouse.core.columns.names import fold
from lakehouse.discovery.draft import SourceDraft
from lakehouse.errors import LakehouseError
from lakehouse.registry import source_options
from lakehouse.sources.reader import open_reader


def suggest_log(draft: SourceDraft, project: Project) -> None:
    """Asks the server what it lacks, and changes nothing on it."""
    model = source_options(draft.options["type"])
    keyed = {f"t{at}": table for at, table in enumerate(draft.tables) if "key" in table.options}
    if not (model.has_change_log and keyed):
        return
    tables = {
        name: {draft.name_option: each.name, "key": each.options["key"]} for name, each in keyed.items()
    }
    with suppress(LakehouseError, ValidationError):
        config = model.model_validate(draft.options | {"capture": "log", "tables": tables})
        source = Source(project, fold(draft.name), config)
        with closing(open_reader(source)) as reader:
            log = reader.change_log()
            listed = list(source.tables.values())
            if log.problems([]):
                return
            if log.problems(listed):
                listed = [table for table in listed if not log.problems([table])]
        ready = {keyed[table.name].name for table in listed}
        draft.can_capture = bool(ready)
        for table in draft.tables if ready else ():
            if table.name not in ready:
                table.suggestions.append(
                    ("capture", "query", "goes with `capture: log`, which cannot read it")
                )
