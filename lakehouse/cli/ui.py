"""`lakehouse ui`"""

import os
import signal
import subprocess
import sys
from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import project_options
from lakehouse.cli.portal import LOOPBACK, listen
from lakehouse.errors import UsageError

if TYPE_CHECKING:
    from lakehouse.config.project import Project

_DEFAULT_WORKSPACE = """\
load_from:
  - python_module: {module_name: lakehouse.definitions, location_name: lakehouse}
"""


@click.command()
@project_options
@click.option("--port", type=click.IntRange(1, 65535), default=3000, metavar="PORT", help="By default 3000.")
@click.option(
    "--portal-port", type=click.IntRange(1, 65535), metavar="PORT", help="By default the next, if it is free."
)
def ui(project: "Project", port: int, portal_port: int | None) -> None:
    """Start the portal, and the Dagster UI and daemon, on this machine only."""
    from lakehouse.config.portal import URL_VARIABLE
    from lakehouse.config.variables import own_environment
    from lakehouse.core.process import COMMAND
    from lakehouse.orchestration.instance import dagster_home

    with listen(LOOPBACK, port):
        portal_port = _free_port([portal_port] if portal_port else [min(port + 1, 65535), 0])
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(dagster_home(project)),
        "LAKEHOUSE_PROJECT": str(project.folder),
        "LAKEHOUSE_ENV": project.environment or "",
        URL_VARIABLE: f"http://{LOOPBACK}:{portal_port}",
    }
    if not (workspace := project.folder / "workspace.yaml").exists():
        workspace = project.state_folder / "workspace.yaml"
        workspace.parent.mkdir(exist_ok=True)
        workspace.write_text(_DEFAULT_WORKSPACE)
    click.echo(f"Dagster is starting at http://{LOOPBACK}:{port}. Ctrl-C stops it.")
    os.chdir(project.folder)
    # A shell starts background jobs with SIGINT ignored, and Dagster treats SIGTERM as it finds SIGINT.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    portal = ["portal", "--port", str(portal_port), "--dagster", f"http://{LOOPBACK}:{port}", "--with-parent"]
    subprocess.Popen(
        [*COMMAND, *portal], env=own_environment() | {"LAKEHOUSE_ENV": project.environment or ""}
    )
    # -P keeps a project's own modules from shadowing Dagster's.
    command = [sys.executable, "-P", "-m", "lakehouse.orchestration.dev_server", "dev"]
    os.execve(
        sys.executable, [*command, "--host", LOOPBACK, "--port", str(port), "-w", str(workspace)], environment
    )


def _free_port(wanted: list[int]) -> int:
    try:
        with listen(LOOPBACK, wanted[0]) as free:
            return free.getsockname()[1]
    except UsageError:
        if wanted[1:]:
            return _free_port(wanted[1:])
        raise
