"""A static copy of the reading pages, as one file in which a link's fragment chooses the page."""

from collections.abc import Iterator
from urllib.parse import quote

from lakehouse.config.project import Project
from lakehouse.portal.reading.pages import RUNS_A_PAGE, Pages
from lakehouse.portal.reading.snapshot import Snapshots
from lakehouse.portal.reading.summary import Mark
from lakehouse.portal.reading.values import Viewer
from lakehouse.portal.rendering import environment

_DAYS_COPIED = 14
_TABLE_DAYS_COPIED = 400


def render_report(project: Project, *, with_rows: bool) -> str:
    snapshot = Snapshots(project, keeps_on_disk=False).complete()
    pages = Pages(snapshot, Viewer(sees_rows=with_rows, through="report"), is_static=True)
    found = {path: page for path in dict.fromkeys(_paths(pages)) if (page := pages.find(path, {}))}

    def link(path: str, column: str | None = None) -> str | None:
        return f"#/{quote(path)}{'' if column is None else '::' + quote(column)}" if path in found else None

    shared = {"project": project, "pages": pages, "snapshot": snapshot, "viewer": pages.viewer, "link": link}
    shared |= {"is_static": True, "may_edit": False}
    bodies = {
        path: environment().get_template(page.template).render(shared | page.context, anchor=f"/{path}::")
        for path, page in found.items()
    }
    return (
        environment().get_template("layout.html").render(shared, title="Report", bodies=bodies, section=None)
    )


def _paths(pages: Pages) -> Iterator[str]:
    """Of each table's days, the newest with rows, and the latest of those that are amiss or recent."""
    yield from ("", "catalogue", "runs", *(f"tables/{name}" for name in pages.entries))
    yield from (problem.page for problem in pages.problems)
    yield from (f"days/{day}" for day in pages.span[-_DAYS_COPIED:])
    yield from (f"runs/{run.number}" for run in pages.runs[:RUNS_A_PAGE])
    tables = pages.snapshot.tables
    for table, summary in tables.items():
        amiss = summary.days_marked(Mark.FAILED, Mark.WARNINGS, Mark.NO_FILE)[::-1]
        wanted = dict.fromkeys([summary.newest, *amiss, *list(summary.days)[: -_DAYS_COPIED - 1 : -1]])
        yield from (
            f"tables/{table}/{day}" for day in list(wanted)[: max(_TABLE_DAYS_COPIED // len(tables), 2)]
        )
