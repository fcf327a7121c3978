"""`lakehouse add`"""

from typing import TYPE_CHECKING

import click

from lakehouse.cli.options import project_options
from lakehouse.cli.output import printable

if TYPE_CHECKING:
    from lakehouse.config.project import Project
    from lakehouse.discovery.draft import SourceDraft


@click.command()
@click.argument("url")
@click.option(
    "--update", is_flag=True, help="Add the new tables of the source that is named in place of URL."
)
@click.option("--name", metavar="NAME", help="The source's name. By default, the database's or folder's.")
@click.option("--schema", metavar="NAME", help="A SQL database's schema, if not its default one.")
@click.option("--database", metavar="NAME", help="A MongoDB database, if the URL names none.")
@click.option("--endpoint", metavar="URL", help="The address of an S3-compatible server.")
@project_options
def add(project: "Project", url: str, name: str | None, update: bool, **places: str | None) -> None:
    """Look at a database, folder or bucket, and write its source file.

    \b
    URL is one of:
      postgresql://user:password@host/database   or another SQLAlchemy URL
      mongodb://user:password@host/database
      s3://bucket/prefix
      a folder of data files, or a SQLite file

    A password is saved in .env, and not in the source file.
    """
    from lakehouse.discovery.adding import look_at, write_source

    if update:
        if name or places["database"] or places["endpoint"] or "://" in url:
            raise click.UsageError("--update takes a source's name, and reads the rest from its file.")
        _update(project, url, places["schema"])
        return
    draft = look_at(url, project, **places)
    path, variables = write_source(draft, project, name or draft.name)
    count = "1 table" if len(draft.tables) == 1 else f"{len(draft.tables)} tables"
    click.echo(f"Wrote {path.relative_to(project.folder)} with {count}.")
    if draft.left_out:
        click.echo(f"Left out {len(draft.left_out)}; the end of the file says why.")
    for variable in variables:
        click.echo(f"Saved {variable} in .env. Keep that file out of version control.")
    if draft.can_capture:
        click.echo("The server is ready for change capture. To use it, uncomment `capture: log`.")
    _name_other_schemas(draft, path.stem)
    click.echo(f"Next: lakehouse run {path.stem}")


def _update(project: "Project", name: str, schema: str | None) -> None:
    from lakehouse.core.suggestions import some_of
    from lakehouse.discovery.updating import find_update, write_update

    update = find_update(project, name, schema)
    write_update(update, project)
    file, added = update.path.relative_to(project.folder), [table.name for table in update.draft.tables]
    click.echo(printable(f"Added to {file}: {some_of(added)}." if added else f"No table to add to {file}."))
    if update.draft.left_out:
        click.echo(printable(f"Left out: {some_of(update.draft.left_out)}."))
    if update.unwanted:
        click.echo(printable(f"Not added again, since the file once had them: {some_of(update.unwanted)}."))
    if not schema:
        _name_other_schemas(update.draft, update.path.stem)
    if added:
        click.echo(f"Next: lakehouse run {update.path.stem}")


def _name_other_schemas(draft: "SourceDraft", name: str) -> None:
    for line in draft.schema_lines():
        click.echo(printable(line))
    if draft.other_schemas:
        click.echo(f"To load another schema's tables too: lakehouse add {name} --update --schema NAME")
