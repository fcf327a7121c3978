"""What needs attention now, in words: each problem with its name, its cause and the next step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any

from lakehouse.config.project import Project, Source, Table
from lakehouse.core.columns.names import fold
from lakehouse.insight.monitoring.freshness import stale_findings
from lakehouse.pipeline.recording import KILLED
from lakehouse.portal.reading.history import Standing
from lakehouse.portal.reading.snapshot import Snapshot
from lakehouse.portal.reading.summary import Fault, Mark, TableSummary, has_failed
from lakehouse.portal.reading.values import Viewer, shown_error
from lakehouse.portal.wording import listed, run_title, spans

RECENT = timedelta(days=7)

_NEXT_STEPS = {
    "rejected": "The other rows are loaded. Look at the rejected ones, and correct them at the source.",
    "drift": "The rows are loaded. Look at whether what is made from this table has to follow.",
    "warning": "The rows are loaded. Look at whether they are right.",
}


@dataclass(frozen=True)
class Problem:
    title: str
    cause: str
    next_step: str
    page: str = ""
    about: tuple[str, ...] = ()
    """The tables, models or steps."""
    is_urgent: bool = True
    """Otherwise the data can be used, and this is only worth a look."""
    run: dict[str, str] = field(default_factory=dict)
    """The fields of the form that starts the remedy, if a run is one."""
    file: str = ""
    """The project's file in which it may be put right."""
    day: date | None = None
    """When a model or step failed, which no table's day shows."""


def problems(snapshot: Snapshot, viewer: Viewer) -> list[Problem]:
    """The urgent ones first."""
    found = list(_of_project(snapshot))
    for source in snapshot.project.sources.values():
        found += _of_source(source, snapshot)
    found += _of_runs(snapshot, viewer)
    return sorted(found, key=lambda problem: not problem.is_urgent)


def _of_project(snapshot: Snapshot) -> Iterator[Problem]:
    if faults := snapshot.faults:
        yield Problem(
            f"{listed(dict.fromkeys(fault.file for fault in faults))} cannot be read",
            "\n".join(map(str, faults[:10])),
            "Nothing runs until this is corrected. These pages show the last version that was valid.",
            file=faults[0].file,
        )
    if snapshot.error:
        next_step = "These pages may be out of date. Check that the lake can be reached."
        yield Problem("The lake cannot be read", snapshot.error, next_step)
    unreadable = defaultdict(list)
    for table, summary in snapshot.tables.items():
        if summary.error:
            unreadable[summary.error].append(str(table))
    for error, names in unreadable.items():
        next_step = (
            "Runs will meet the same fault. Follow the message, or show it to whoever runs the project."
        )
        yield Problem(f"The state of {listed(names)} cannot be read", error, next_step, about=tuple(names))


def _of_source(source: Source[Any], snapshot: Snapshot) -> Iterator[Problem]:
    tables = {table: snapshot.tables[table] for table in source.tables.values()}
    failures = list(_failures(source, tables))
    # A run may stop, or be killed, without leaving a mark on any day.
    runs = [run for run in snapshot.history.unfinished if run.name == f"load_{source.name}"]
    names, again = tuple(map(str, tables)), {"selector": source.name}
    if any(run.status == "killed" for run in runs):
        failures.append(
            Problem(
                f"The last run of {source.name} was killed", KILLED, "Run it again.", "runs", names, run=again
            )
        )
    elif not failures and (last := snapshot.history.log.last.get(f"load_{source.name}")):
        for each in snapshot.history.standing.values():
            if each.finding.subject == last.name and each.run.started_at == last.started_at:
                title, page = f"The last run of {source.name} failed", f"runs/{each.run.number}"
                failures = [
                    Problem(
                        title,
                        each.finding.cause or "",
                        "Remove the cause, and run it again.",
                        page,
                        names,
                        run=again,
                    )
                ]
    awaited = [problem for table, summary in tables.items() for problem in _awaited(table, summary)]
    # A run stops at a table that awaits something, and says the same in the command's terms.
    yield from (each for each in failures if not (awaited and "`lakehouse rebuild " in each.cause))
    yield from awaited
    for finding in snapshot.logs:
        if finding.cause and finding.subject.partition(" (")[0] == source.name:
            title = finding.title.replace(finding.subject, source.name)
            next_step = (
                "Run it now. If this keeps happening, load it more often, and check that Dagster is running."
            )
            yield Problem(title[0].upper() + title[1:], finding.cause, next_step, "runs", names, run=again)
    if not (failures or awaited):
        yield from _behind(source, tables, is_running=bool(runs))
    for table, summary in tables.items():
        yield from _of_table(table, summary)


def _failures(source: Source[Any], tables: dict[Table[Any], TableSummary]) -> Iterator[Problem]:
    """One for each error that stopped the source, and one for each table with failed days."""
    stops = defaultdict(list)
    for table, summary in tables.items():
        for fault in summary.faults:
            if fault.has_stopped:
                stops[fault.error].append(str(table))
    for error, names in stops.items():
        yield Problem(
            f"{source.name if len(names) == len(tables) else listed(names)} could not be loaded",
            error,
            "The warehouse keeps what it had. Remove the cause, and run it again.",
            f"tables/{names[0]}",
            tuple(names),
            run={"selector": source.name},
            file=source_file(source),
        )
    for table, summary in tables.items():
        if faults := [fault for fault in summary.faults if not fault.has_stopped]:
            yield _failed_days(table, faults, tables)


def _failed_days(table: Table[Any], faults: list[Fault], tables: dict[Table[Any], TableSummary]) -> Problem:
    days = sorted(day for fault in faults for day in fault.days)
    newest = max(faults, key=lambda fault: (fault.needs_repair, max(fault.days)))
    page = f"tables/{table}/{max(newest.days)}"
    if newest.needs_repair:
        next_step = "Nothing loads into it until it is repaired. Show this to whoever runs the project."
        return Problem(f"{table} needs repair", newest.error, next_step, page, (str(table),))
    held = [str(other) for other, summary in tables.items() if {*days} & {*summary.days_marked(Mark.WAITING)}]
    return Problem(
        f"{table} failed for {spans(days)}",
        newest.error,
        f"{f'It holds back {listed(held)}. ' if held else ''}"
        "Correct the data or the table's settings, then run it again.",
        page,
        (str(table), *held),
        run={"selector": table.source.name}
        | ({"first": str(days[0]), "last": str(days[0])} if len(days) == 1 else {}),
        file=source_file(table.source),
    )


def _behind(
    source: Source[Any], tables: dict[Table[Any], TableSummary], *, is_running: bool
) -> Iterator[Problem]:
    results = {table: summary.freshness for table, summary in tables.items() if summary.freshness}
    stale = {f"{each.subject}.{each.part}": each.cause for each in stale_findings(results) if each.cause}
    gaps = {
        str(table): days
        for table, summary in tables.items()
        if (days := summary.days_marked(Mark.MISSING, Mark.WAITING))
    }
    if not (names := tuple(stale | gaps)):
        return
    subject = source.name if len(names) == len(tables) else listed(names)
    late = {day for each in gaps.values() for day in each}
    if not any(summary.loaded_at for summary in tables.values()):
        title, cause = (
            f"{subject} is not in the warehouse yet",
            "No run has loaded it.",
        )
    else:
        title = f"{subject}: data is out of date"
        cause = f"Not loaded: {spans(late)}." if late else f"{next(iter(stale.values()))}."
    next_step = (
        "A run is under way."
        if is_running
        else "Run it now. If this keeps happening, check that Dagster is running."
    )
    yield Problem(
        title,
        cause,
        next_step,
        f"tables/{names[0]}",
        names,
        run={} if is_running else {"selector": source.name},
    )


def _awaited(table: Table[Any], summary: TableSummary) -> Iterator[Problem]:
    name, page = str(table), f"tables/{table}"
    if summary.awaits_remask:
        yield Problem(
            f"The masks of {name} are not applied yet",
            "Its `mask` has changed since its rows were stored, and they are still as they were.",
            "Mask the stored rows, which cannot be undone, or set `mask` back. Until then it loads nothing.",
            page,
            (name,),
            run={"selector": name, "action": "remask"},
        )
    elif summary.awaits_rebuild:
        yield Problem(
            f"{name} needs a rebuild",
            "Its key, cursor or load mode has changed since it was loaded, or one of its tables was dropped.",
            "Rebuild it from the lake. The source is not asked.",
            page,
            (name,),
            run={"selector": name, "action": "rebuild"},
        )


def _of_table(table: Table[Any], summary: TableSummary) -> Iterator[Problem]:
    name, page = str(table), f"tables/{table}"
    if days := summary.days_marked(Mark.NO_FILE):
        yield Problem(
            f"No file came for {name} on {spans(days)}",
            f"Its source had nothing like {table.source.window(days[-1]).fill(table.config.path)}.",
            "Ask the sender for it, and the next run loads it. "
            "If some days have none, set `allow_empty: true`.",
            f"{page}/{days[-1]}",
            (name,),
            is_urgent=table.source.project.today() - days[-1] <= RECENT,
            run={"selector": name},
            file=source_file(table.source),
        )
    for check in filter(has_failed, summary.references):
        title = f"{name} failed the check {check.name}"
        yield Problem(
            title,
            check.observed,
            _NEXT_STEPS["warning"],
            f"{page}/{summary.newest}",
            (name,),
            is_urgent=False,
        )


def _of_runs(snapshot: Snapshot, viewer: Viewer) -> Iterator[Problem]:
    project, history = snapshot.project, snapshot.history
    tables, today = {str(table): summary for table, summary in snapshot.tables.items()}, project.today()
    models = {model.name.rpartition(".")[2]: model.name for model in snapshot.models}
    groups: dict[tuple[str, str], list[Standing]] = defaultdict(list)
    for each in history.standing.values():
        groups[each.finding.kind, each.finding.subject].append(each)
    broken = {models[name]: each for name, each in history.failed_models.items() if name in models}
    if broken:
        groups["failed", "dbt"] += broken.values()
    known = {*tables, *models.values(), *map(str, project.steps.values()), *project.sources, "dbt"}
    for (kind, subject), group in groups.items():
        newest = max(group, key=lambda each: (each.run.number, each.finding.part))
        name, ran_on = subject.partition(" (")[0], newest.run.started_at.astimezone(project.zone).date()
        is_of_days = kind == "blocked" or (kind == "failed" and newest.run.name.startswith("load_"))
        if is_of_days or (name not in known and (name.startswith("steps.") or today - ran_on > RECENT)):
            continue
        days, page = _days(group), f"runs/{newest.run.number}"
        if name in tables and days and kind in _NEXT_STEPS:  # Other days have a problem of their own.
            shown = tables[name].days
            days = [
                day for day in days if day in shown and shown[day].mark.is_loaded and today - day <= RECENT
            ]
            if not days:
                continue
            newest = next(each for each in group if each.finding.part == str(days[-1]))
        cause = shown_error(viewer, project, newest.finding.cause or "", is_of_tables=newest.is_of_tables)
        if kind == "failed":
            about = tuple(broken) if subject == "dbt" else (name,)
            if subject == "dbt":
                title = f"dbt could not build {listed(about) or 'the models'}"
                next_step = "What it built before is out of date. Correct the model, and run it again."
            else:
                title = f"{run_title(name)} failed{f' for {spans(days)}' if days else ''}"
                next_step = "Remove the cause, and run it again."
            step = project.steps.get(name.removeprefix("steps."))
            run = {"selector": ""} if name in known else {}
            yield Problem(
                title,
                cause,
                next_step,
                page,
                about,
                run=run,
                file=step.config.file if step else "",
                day=min(ran_on, today),
            )
        elif kind not in _NEXT_STEPS:
            yield Problem(newest.finding.title, cause, "Follow the message, and run it again.", page, (name,))
        elif name in broken or (days and today - days[-1] > RECENT):
            continue
        elif not (name in tables and any(each.name in subject for each in tables[name].references)):
            title = (
                f"{name} failed the check {subject.partition(' (')[2][:-1]}"
                if " (" in subject
                else newest.finding.title
            )
            page = f"tables/{name}/{newest.finding.part}" if name in tables and days else page
            cause += f" ({newest.finding.part})" if days[1:] else ""
            title = f"A sweep repaired rows of {name}" if subject.endswith("(repaired_rows)") else title
            title += f" on {spans(days)}" if days else ""
            yield Problem(title, cause, _NEXT_STEPS[kind], page, (name,), is_urgent=False)


def _days(group: Iterable[Standing]) -> list[date]:
    parts = {each.finding.part for each in group}
    return sorted(date.fromisoformat(part) for part in parts if len(part) == 10 and part[4::3] == "--")


def source_file(source: Source[Any]) -> str:
    return yaml_file(source.project, "sources", source.name)


def yaml_file(project: Project, folder: str, name: str) -> str:
    found = (path.name for path in project.folder.glob(f"{folder}/*.y*ml") if fold(path.stem) == name)
    return f"{folder}/{next(found, f'{name}.yaml')}"
