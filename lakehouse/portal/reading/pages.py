"""Each reading page by its path: its template, and what the template needs."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from itertools import islice, takewhile
from statistics import median
from typing import Any, NamedTuple

from lakehouse.config.days import days_between
from lakehouse.lake.manifest import CheckResult
from lakehouse.lake.run_log import Run
from lakehouse.pipeline.recording import KILLED
from lakehouse.portal.reading.attention import RECENT, Problem, problems, source_file, yaml_file
from lakehouse.portal.reading.catalogue import Entry, catalogue, lineage, search
from lakehouse.portal.reading.charts import daily_chart, months
from lakehouse.portal.reading.history import RunLine
from lakehouse.portal.reading.snapshot import Snapshot
from lakehouse.portal.reading.summary import Day, Mark
from lakehouse.portal.reading.values import Viewer, day_values, shown_error
from lakehouse.portal.wording import duration, run_title

RUNS_A_PAGE = 40
_MOST_FOUND = 300
_NEVER = datetime.min.replace(tzinfo=UTC)
_YEAR = timedelta(days=365)


class Page(NamedTuple):
    template: str
    title: str
    context: dict[str, Any]


@dataclass
class Pages:
    """The pages of one snapshot, for one viewer."""

    snapshot: Snapshot
    viewer: Viewer
    is_static: bool = False

    def __post_init__(self) -> None:
        self.project = self.snapshot.project
        self.today = self.project.today()

    def find(self, path: str, query: Mapping[str, str]) -> Page | None:
        match path.strip("/").split("/"):
            case [""]:
                return self._overview()
            case ["catalogue"]:
                return self._catalogue(query.get("q", "").strip())
            case ["tables", name] if name in self.entries:
                return self._entry(self.entries[name])
            case ["tables", name, written] if name in self.entries and (day := _day(written)):
                return self._table_day(self.entries[name], day)
            case ["days", written] if (day := _day(written)) and day in self.span:
                return self._project_day(day)
            case ["runs"]:
                return self._runs(query.get("name", ""), "failed" in query, _number(query.get("skip", "")))
            case ["runs", written]:
                return self._run(_number(written))
        return None

    @cached_property
    def problems(self) -> list[Problem]:
        return problems(self.snapshot, self.viewer)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return catalogue(self.snapshot)

    @cached_property
    def span(self) -> list[date]:
        return list(days_between(min(self.project.first_day, self.today), self.today))

    @cached_property
    def troubled(self) -> dict[str, str]:
        """Each table, model or step that cannot be trusted, and the one whose problem is the reason."""
        found = {name: name for problem in self.problems if problem.is_urgent for name in problem.about}
        for name in list(found):
            for level in lineage(self.entries, name, upstream=False):
                found = dict.fromkeys(level, name) | found
        return found

    @cached_property
    def behind(self) -> set[str]:
        """The models that were built before something above them last changed. A view is never behind."""
        changed: dict[str, datetime] = {}

        def changed_at(name: str) -> datetime:
            if name not in changed:
                entry = self.entries.get(name)
                own = entry.updated_at if entry and entry.table else None
                changed[name] = own or max(map(changed_at, entry.parents if entry else ()), default=_NEVER)
            return changed[name]

        models = (entry for entry in self.entries.values() if entry.kind == "dbt model")
        return {
            entry.name for entry in models if entry.updated_at and entry.updated_at < changed_at(entry.name)
        }

    @cached_property
    def runs(self) -> list[RunLine]:
        """Newest first."""
        history = self.snapshot.history
        return sorted([*history.runs, *history.unfinished], key=lambda run: run.started_at, reverse=True)

    def standing_of(self, line: RunLine, run: Run | None) -> str:
        """For a failed run: whether what failed is still failing."""
        history = self.snapshot.history
        if run and run.is_load and run.failures:
            failed = [each for failure in run.failures for each in failure.days.items()]
            stands = any(
                days & now.days.get(table, set()) for now in history.log.failures for table, days in failed
            )
        else:
            known = (*history.standing.values(), *history.failed_models.values())
            numbers = {
                each.run.number
                for each in known
                if each.finding.kind == "failed" and each.run.name == line.name
            }
            # It is over once a success has followed it, though another failure may have begun since.
            later = takewhile(lambda each: each.number > line.number, reversed(history.runs))
            is_followed = any(each.name == line.name and each.status == "success" for each in later)
            stands = not line.number or line.number in numbers or (bool(numbers) and not is_followed)
        return "Still failing" if stands else "Fixed since"

    def _overview(self) -> Page:
        tables = self.snapshot.tables
        marks: dict[date, Mark] = {}
        rows, rejected = Counter[date](), Counter[date]()
        for summary in tables.values():
            for day, (mark, published, refused) in summary.days.items():
                if mark > marks.get(day, 0):
                    marks[day] = mark
                rows[day] += published
                rejected[day] += refused
        marks |= {problem.day: Mark.FAILED for problem in self.problems if problem.day}
        recent = self.span[-14:]
        sources = []
        for source in self.project.sources.values():
            own = [tables[table] for table in source.tables.values()]
            strip = {
                day: max(found)
                for day in recent
                if (found := [each.days[day].mark for each in own if day in each.days])
            }
            sources.append((source, strip, max(filter(None, (each.loaded_at for each in own)), default=None)))
        of_today = [
            summary.days[self.today].mark for summary in tables.values() if self.today in summary.days
        ]
        context = {
            "urgent": [problem for problem in self.problems if problem.is_urgent],
            "notes": [problem for problem in self.problems if not problem.is_urgent],
            "sound_tables": sum(
                bool(summary.days) and str(table) not in self.troubled for table, summary in tables.items()
            ),
            "loaded_today": sum(mark.is_loaded for mark in of_today),
            "sound_models": sum(
                name not in self.troubled and name not in self.behind and bool(self.entries[name].updated_at)
                for name in (model.name for model in self.snapshot.models)
            ),
            "rejected": sum(count for day, count in rejected.items() if self.today - day < RECENT),
            "sources": sources,
            "recent": recent,
            "marks": marks,
            "months": months(self.span),
            "volume": daily_chart(self.span, rows, rejected),
        }
        return Page("overview.html", "Today", context)

    def _catalogue(self, query: str) -> Page:
        found = (
            list(search(self.entries, None if self.is_static else query)) if query or self.is_static else []
        )
        schemas = defaultdict(list)
        for entry in self.entries.values():
            schemas[entry.schema].append(entry)
        shown = found if self.is_static else found[:_MOST_FOUND]
        return Page(
            "catalogue.html",
            "Catalogue",
            {"query": query, "found": shown, "count": len(found), "schemas": schemas},
        )

    def _entry(self, entry: Entry) -> Page:
        context: dict[str, Any] = {
            "entry": entry,
            "above": lineage(self.entries, entry.name, upstream=True),
            "below": lineage(self.entries, entry.name, upstream=False),
            "own_problems": [problem for problem in self.problems if entry.name in problem.about],
            "summary": None,
            "file": yaml_file(self.project, "steps", entry.name.partition(".")[2])
            if entry.kind == "step"
            else "",
        }
        if entry.table and entry.kind == "table":
            summary = self.snapshot.tables[entry.table]
            span = [day for day in self.span if day >= entry.table.source.start_date] or [self.today]
            rows, rejected = ({day: each[index] for day, each in summary.days.items()} for index in (1, 2))
            context |= {
                "summary": summary,
                "file": source_file(entry.table.source),
                "marks": {day: each.mark for day, each in summary.days.items()},
                "months": months(span),
                "volume": daily_chart(span, rows, rejected),
            }
        return Page("table.html", entry.name, context)

    def _table_day(self, entry: Entry, day: date) -> Page | None:
        table, lake = entry.table, self.snapshot.lake
        if table is None or lake is None or day not in (summary := self.snapshot.tables[table]).days:
            return None
        values = day_values(self.viewer, table, summary, lake, day)
        # Some checks, such as `duplicate_keys`, are only in the log of the run that loaded the day.
        stored = {check.name for check in values.checks}
        for (kind, subject, part), each in self.snapshot.history.standing.items():
            name, _, check = subject.removesuffix(")").partition(" (")
            check = "schema_change" if each.finding.happens_once else check
            if (name, part) == (str(table), str(day)) and check and check not in stored and kind != "failed":
                values.checks.append(
                    CheckResult(name=check, outcome="failed", observed=each.finding.cause or "")
                )
        preview = {name: each.preview for name, each in values.profile.items()}
        context = {
            "table": table,
            "day": day,
            "state": summary.days[day],
            "values": values,
            "preview": preview,
            "preview_rows": max(map(len, preview.values()), default=0),
            "earlier": max((each for each in summary.days if each < day), default=None),
            "later": min((each for each in summary.days if each > day), default=None),
            "file": source_file(table.source),
        }
        return Page("table_day.html", f"{table} on {day}", context)

    def _project_day(self, day: date) -> Page:
        states: list[tuple[str, Day]] = [
            (str(table), each.days[day]) for table, each in self.snapshot.tables.items() if day in each.days
        ]
        states.sort(key=lambda each: -each[1].mark)
        own = [problem for problem in self.problems if problem.day == day]
        return Page("day.html", str(day), {"day": day, "states": states, "own_problems": own})

    def _runs(self, name: str, only_failed: bool, skip: int) -> Page:
        by_name = defaultdict(list)
        for run in self.runs:
            by_name[run.name].append(run)
        chosen = by_name.get(name, []) if name else self.runs
        seconds, failed_seconds, failures = (defaultdict[date, float](float) for _ in range(3))
        zone, first = self.project.zone, self.today
        for run in chosen:
            if (day := run.started_at.astimezone(zone).date()) < self.today - _YEAR:
                break
            (failed_seconds if run.has_failed else seconds)[day] += run.seconds or 0
            failures[day] += run.has_failed
            first = min(first, day)
        span = list(days_between(min(first, self.today - 2 * RECENT), self.today))
        listed = list(
            islice((run for run in chosen if run.has_failed or not only_failed), skip, skip + RUNS_A_PAGE + 1)
        )
        context = {
            "name": name,
            "only_failed": only_failed,
            "skip": skip,
            "next_skip": skip + RUNS_A_PAGE if listed[RUNS_A_PAGE:] else None,
            "lines": [self._described(line) for line in listed[:RUNS_A_PAGE]],
            "jobs": [
                (
                    job,
                    runs[0],
                    median([run.seconds for run in runs[:30] if run.seconds is not None] or [0]),
                    sum(run.has_failed for run in runs),
                    len(runs),
                )
                for job, runs in sorted(
                    by_name.items(), key=lambda each: (not each[1][0].has_failed, each[0])
                )
            ],
            "durations": daily_chart(span, seconds, failed_seconds, duration),
            "failures": daily_chart(span, {}, failures, sums=True),
        }
        return Page("runs.html", "Runs", context)

    def _described(self, line: RunLine) -> dict[str, Any]:
        run = self._entry_of(line.number) if line.has_failed else None
        error = self._error(run, run.first_error) if run else KILLED * line.has_failed
        return {"line": line, "error": error, "standing": line.has_failed and self.standing_of(line, run)}

    def _run(self, number: int) -> Page | None:
        if not (run := self._entry_of(number)) or run.status == "running":
            return None
        errors = defaultdict[tuple[str, str], set[date]](set)
        for failure in run.failures:
            if failure.error != run.error:
                errors[failure.subject, self._error(run, failure.error)].update(*failure.days.values())
        context = self._described(RunLine.of(run, number)) | {
            "run": run,
            "error": self._error(run, run.error),
            "errors": errors,
            "checks": [(check, self._error(run, check.fault)) for check in run.checks if check.fault],
        }
        return Page("run.html", run_title(run.name), context)

    def _entry_of(self, number: int) -> Run | None:
        return self.snapshot.lake.run_log.entry(number) if number and self.snapshot.lake else None

    def _error(self, run: Run, error: str | None) -> str:
        return shown_error(self.viewer, self.project, error, is_of_tables=bool(run.tables)) if error else ""


def _day(written: str) -> date | None:
    try:
        return date.fromisoformat(written)
    except ValueError:
        return None


def _number(written: str) -> int:
    return int(written) if written.isdecimal() and len(written) < 10 else 0
