"""`lakehouse portal` and `lakehouse report`"""

import os
import socket
from pathlib import Path
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import project_options
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.config.project import Project

LOOPBACK = "127.0.0.1"
_SHORTEST_SECRET = 16


@click.command()
@project_options
@click.option("--port", type=click.IntRange(1, 65535), default=3001, metavar="PORT", help="By default 3001.")
@click.option(
    "--dagster", "dagster_url", metavar="URL", help="A Dagster UI to reload after each saved change."
)
@click.option(
    "--no-edits", is_flag=True, help="Refuse changes to the project's files. Runs can still be started."
)
@click.option(
    "--behind-proxy",
    "host",
    metavar="ADDRESS",
    help="Listen on this address, under /portal, for a proxy that logs users in.",
)
@click.option("--with-parent", is_flag=True, hidden=True)
def portal(
    project: "Project",
    port: int,
    host: str | None,
    dagster_url: str | None,
    no_edits: bool,
    with_parent: bool,
) -> None:
    """Serve pages that show what needs attention, and forms that add and change sources."""
    from lakehouse.portal.access import Proxy
    from lakehouse.portal.reading.snapshot import Snapshots
    from lakehouse.portal.server import serve
    from lakehouse.portal.serving import Portal

    proxy = None
    if host:
        if len(secret := os.environ.get("LAKEHOUSE_PORTAL_SECRET", "")) < _SHORTEST_SECRET:
            raise UsageError(
                f"--behind-proxy needs LAKEHOUSE_PORTAL_SECRET, of {_SHORTEST_SECRET} characters or more, "
                "which the proxy sends with each request."
            )
        proxy = Proxy(secret, frozenset(os.environ.get("LAKEHOUSE_OPERATORS", "").split()))
    listener, prefix = listen(host or LOOPBACK, port), "/portal" if proxy else ""
    click.echo(f"The portal is at http://{host or LOOPBACK}:{port}{prefix}. Ctrl-C stops it.")
    serve(
        Portal(Snapshots(project), proxy, not no_edits, dagster_url),
        listener,
        prefix,
        with_parent=with_parent,
    )


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
            "If it is not running already, choose another."
        ) from None


@click.command()
@project_options
@click.option(
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where to write it; by default report.html in the project's folder.",
)
@click.option("--rows", is_flag=True, help="Include previews and rejected rows, as a reader sees them.")
def report(project: "Project", output: Path | None, rows: bool) -> None:
    """Write the portal's reading pages as one HTML file."""
    from lakehouse.portal.report import render_report

    page = render_report(project, with_rows=rows)
    output = output or project.folder / f"{project.default_name('report')}.html"
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(page, encoding="utf-8", errors="backslashreplace")
    click.echo(output)
