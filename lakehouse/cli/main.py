"""The command group, and the exit status of each kind of error."""

import os
import pkgutil
import sys
import traceback
from typing import Any

import click

from lakehouse.cli.options import environment_option, folder_option
from lakehouse.cli.output import printable
from lakehouse.core.interpreter import repeat_lost_interrupts, tuned_for_bulk_work
from lakehouse.core.redaction import redact
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import LakehouseError, UsageError

_MODULES = {
    "init": "init",
    "add": "add",
    "validate": "validate",
    "run": "run",
    "dbt": "dbt",
    "ui": "ui",
    "portal": "portal",
    "sql": "inspect",
    "status": "inspect",
    "rejected": "inspect",
    "catalog": "catalog",
    "report": "portal",
    "metrics": "metrics",
    "verify": "verify",
    "sweep": "sweep",
    "resync": "resync",
    "rebuild": "revisions",
    "restore": "revisions",
    "detach": "detach",
    "forget": "forget",
    "audit": "audit",
    "schema": "validate",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _MODULES.get(cmd_name)
        return pkgutil.resolve_name(f"lakehouse.cli.{module}:{cmd_name}") if module else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _MODULES and not (args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"No such command '{args[0]}'. {did_you_mean(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wraps the descriptions that click would cut short."""
        commands = filter(None, (self.get_command(ctx, name) for name in _MODULES))
        with formatter.section("Commands"):
            formatter.write_dl([(str(each.name), each.get_short_help_str(200)) for each in commands])

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (LakehouseError, OSError) as error:
            click.echo(printable(redact(str(error))), err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except Exception:
            click.echo(redact(traceback.format_exc()), err=True)
            sys.exit(1)


@click.group(cls=_Commands)
@click.version_option(package_name="lakehouse")
@folder_option
@environment_option
def main(**_: object) -> None:
    """Loads the sources described in sources/*.yaml through a Parquet lake into a warehouse."""
    click.get_current_context().with_resource(tuned_for_bulk_work())
    repeat_lost_interrupts()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # It would search every package for them.
    os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
