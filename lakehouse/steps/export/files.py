"""Exports to a file. It is written on this machine first, and takes its name only once it is whole."""

import re
from collections.abc import Iterator
from contextlib import closing
from datetime import date
from tempfile import TemporaryFile
from urllib.parse import quote

import pyarrow as pa

from lakehouse.config.days import DAY_PLACEHOLDERS, PLACEHOLDER, Window
from lakehouse.config.exports import FILE_SCHEMES, ExportConfig
from lakehouse.config.model import Deferred
from lakehouse.config.project import Source, Step
from lakehouse.config.sources.files import FilesSource
from lakehouse.core.redaction import redact
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import SetupError
from lakehouse.sources.files.locations.location import open_location
from lakehouse.steps.export.formats import WRITERS
from lakehouse.steps.pipes import as_text
from lakehouse.steps.variables import Variables

_ROOT = re.compile(r"(?:\w+://[^/]*)?(?:/~(?=/))?/?")
_UNSAFE = re.compile(r"""[\x00-\x1f/\\:*?"<>|%]|^\.""")


def export_file(
    step: Step, config: ExportConfig, variables: Variables, batches: Iterator[pa.RecordBatch]
) -> str:
    """Returns the file's address."""
    root, name = address(step, config, variables)
    try:
        write = WRITERS[config.format_of(name)]
    except ValueError as error:
        raise SetupError(f"{step}: {error}.") from None
    access = {option: value for option, value in config if option in FilesSource.model_fields}
    options = FilesSource.model_construct(url=Deferred(root or "."), **access)
    with (
        closing(open_location(Source(step.project, str(step), options))) as location,
        TemporaryFile() as file,
    ):
        write(batches, file, config, step.project.zone)
        file.seek(0)
        location.put(name, file)
    return redact(root + name)


def address(step: Step, config: ExportConfig, variables: Variables) -> tuple[str, str]:
    """A bucket, a server or the top of a path, and the file's name below that."""
    template = Window(variables["ds"], step.project.zone).fill(config.to.resolve())
    root = _ROOT.match(template)[0]  # type: ignore[index]
    if "://" in root and root.partition("://")[0] not in FILE_SCHEMES:
        raise SetupError(f"{step}: a file goes to a folder, s3:// or sftp://. For a database, give `table`.")
    written = {*DAY_PLACEHOLDERS, *step.config.variables}

    def spell(match: re.Match[str]) -> str:
        if match[1] not in variables:
            advice = did_you_mean(match[1], variables)
            raise SetupError(f"{step}: `to` has {{{match[1]}}}, which is no variable. {advice}")
        value = variables[match[1]]
        text = value.strftime(match[2]) if match[2] and isinstance(value, date) else as_text(value)
        # A value from a row must not lead to another folder.
        return text if match[1] in written else _UNSAFE.sub(_escaped, text) or "_"

    return root, PLACEHOLDER.sub(spell, template[len(root) :])


def _escaped(character: re.Match[str]) -> str:
    return "%2E" if character[0] == "." else quote(character[0], safe="")
