"""How far each log's reading is behind, and what the server keeps for it. No run has to be alive."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from lakehouse.config import days
from lakehouse.config.project import Project, Source, Table
from lakehouse.core.redaction import redact
from lakehouse.errors import LakehouseError
from lakehouse.insight.monitoring.incidents import Finding
from lakehouse.lake.lake import open_lake
from lakehouse.lake.log_record import Gap, LogRecord
from lakehouse.pipeline.capture.attachment import open_change_log
from lakehouse.sources.capture.change_log import Backlog

_GAP_IS_NEWS = timedelta(hours=24)


@dataclass(frozen=True)
class LogState:
    name: str
    source: Source[Any]
    is_captured: bool
    lag: timedelta
    """How long ago the log was last read to its end, or nothing if it has not grown since."""
    gap: Gap | None
    backlog: Backlog
    error: str | None
    """Why the server could not be asked."""


def log_states(project: Project) -> Iterator[LogState]:
    """Also of a database whose source no longer has `capture: log`, until it is detached."""
    store = open_lake(project).store
    for owner in dict.fromkeys(table.log for table in project.tables):
        source = owner.source if isinstance(owner, Table) else owner
        record = LogRecord(store, owner)
        held, position = record.document, json.loads(record.document.log.position)
        is_read = bool(record.tables)
        if position is None or held.read_at is None or not (is_read or held.captured):
            continue
        backlog, error = Backlog(), None
        try:
            if held.captured:
                with open_change_log(source, record) as log:
                    backlog = log.backlog(position)
        except LakehouseError as refusal:
            error = redact(str(refusal))
        lag = days.now() - held.read_at if is_read and backlog.unread_bytes != 0 else timedelta()
        name = record.folder.partition("/")[2]
        yield LogState(name, source, bool(held.captured), lag, held.gap, backlog, error)


def log_findings(project: Project) -> list[Finding]:
    """A lake or a server that is out of reach fails its runs, which is another alert."""
    try:
        return [each for state in log_states(project) if state.is_captured for each in _findings(state)]
    except (LakehouseError, OSError):
        return []


def _findings(state: LogState) -> Iterator[Finding]:
    config, retained = state.source.config, state.backlog.retained_bytes or 0
    causes = {
        "lag": state.lag > config.max_lag
        and f"It was last read to its end {state.lag.total_seconds() / 3600:,.1f} hours ago (`max_lag`).",
        "gap": state.gap
        and days.now() - state.gap.at < _GAP_IS_NEWS
        and f"It has had a gap: {state.gap.cause}.",
    }
    if not state.error:
        causes["disk"] = retained > config.max_retained and (
            f"The server keeps {retained / 10**6:,.0f} MB of log for it (`max_retained`). "
            f"Load it more often, or free the space with `lakehouse detach {state.name}`."
        )
    return (Finding("log", f"{state.name} ({part})", "", cause or None) for part, cause in causes.items())
