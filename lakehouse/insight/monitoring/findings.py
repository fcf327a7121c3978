"""Turns an entry of the run log into findings: failures, blocked days, rejected rows and drift."""

from collections.abc import Iterator
from datetime import date

from lakehouse.config.alerts import AlertKind
from lakehouse.config.project import Project
from lakehouse.insight.monitoring.incidents import Finding
from lakehouse.lake.run_log import Check, Run
from lakehouse.transform.quality.check_names import check_names

_CHECK_KINDS: dict[str, AlertKind] = {"rejected_rows": "rejected", "schema_drift": "drift"}


def run_findings(project: Project, run: Run) -> Iterator[Finding]:
    """Healthy findings come first, since a later finding on the same part replaces an earlier one."""
    if run.status not in ("success", "failure"):
        return
    days = [day.isoformat() for day in sorted(run.days)]
    yield from _healthy_findings(project, run)
    if run.error:
        yield Finding("failed", run.name, days[0] if days else "", run.error, _page(run))
    else:
        yield from (Finding("failed", run.name, day) for day in ("", *days))
    for failure in run.failures if not run.error else [each for each in run.failures if each.layer]:
        for day in sorted({day for days in failure.days.values() for day in days}):
            page = _page(run, failure.subject, day)
            yield Finding(
                "blocked" if run.tables else "failed", failure.subject, str(day), failure.error, page
            )
    yield from (_check_finding(run, check) for check in run.checks)
    if run.status == "success" and run.changed:
        span = "" if not days else days[0] if len(days) == 1 else f"{days[0]} to {days[-1]}"
        yield Finding("success", "", cause=f"{', '.join(run.changed)} {span}".strip(), page=_page(run))


def _healthy_findings(project: Project, run: Run) -> Iterator[Finding]:
    for table in project.tables:
        for layer, days in run.passed.get(str(table), {}).items():
            for day in sorted(days):
                for name in check_names(table).get(layer, ()):
                    if name != "duplicate_keys" or day in run.changed.get(str(table), ()):
                        yield _check_finding(run, Check(subject=str(table), name=name, day=day))
                if layer == "warehouse":
                    yield from (
                        Finding("blocked", each, str(day)) for each in (str(table), table.source.name)
                    )
    for subject, days in run.changed.items() if not run.tables else ():
        yield from (Finding("failed", subject, str(day)) for day in days)


def _check_finding(run: Run, check: Check) -> Finding:
    if check.name == "schema_change":
        return Finding("drift", check.subject, str(check.day), check.fault, _page(run), happens_once=True)
    kind = _CHECK_KINDS.get(check.name, "warning")
    subject = f"{check.subject} ({check.name})" if kind == "warning" else check.subject
    return Finding(kind, subject, str(check.day or ""), check.fault, _page(run, check.subject, check.day))


def _page(run: Run, subject: str = "", day: date | None = None) -> str:
    """Dagster has a page for each of its own runs, and shows the others' days on their assets."""
    if run.caller == "dagster":
        return f"/runs/{run.id}"
    if subject in run.tables:
        return f"/assets/clean/{subject.replace('.', '/')}?view=partitions&partition={day}"
    return "/assets"
