"""A table's `checks:`: Great Expectations expectations, written out or read from a suite file."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

from pydantic import ByteSize, ConfigDict, Field, StringConstraints, model_validator

from lakehouse.config.model import Model
from lakehouse.core.columns.names import unique_name

OnFail = Literal["block", "warn", "reject"]
Reference = Annotated[str, StringConstraints(pattern=r"^([^.]+\.){1,2}[^.]+$")]
"""`table.column` or `source.table.column`."""

BUILT_IN_CHECKS = ("duplicate_keys", "rejected_rows", "schema_drift", "volume", "freshness")


class CheckConfig(Model):
    """Any other option is an argument of the expectation."""

    model_config = ConfigDict(extra="allow")

    type: str | None = None
    """The name of a Great Expectations expectation. Any further option is one of its arguments."""
    suite: str | None = None
    """A Great Expectations suite in JSON, in place of `type`."""
    table: str | None = None
    """The child table to check, by its array's field or by its own name."""
    name: str | None = None
    """The check's name in Dagster and in messages. By default, made from the column and `type`."""
    on_fail: OnFail = "block"
    """Whether a failure stops the day, only warns, or rejects the offending rows."""
    max_held: Annotated[ByteSize, Field(title="size", gt=0)] = Field(
        default=cast(ByteSize, "32MB"), validate_default=True
    )
    """The most of its columns that one of the few checks that need the whole day at once may hold."""

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if bool(self.type) == bool(self.suite):
            raise ValueError("give either the `type` of an expectation, or a `suite` file")
        if self.suite and self.model_extra:
            raise ValueError(f"a `suite` takes no `{next(iter(self.model_extra))}`")
        return self


@dataclass(frozen=True)
class Check:
    """One expectation to run. A suite file gives several."""

    name: str
    type: str
    arguments: dict[str, Any]
    child: str | None
    on_fail: OnFail
    position: int
    """Which entry of `checks:` it comes from."""


def expand_checks(configs: Iterable[CheckConfig], project_folder: Path) -> tuple[Check, ...]:
    """Raises `ValueError` for a suite file that cannot be used."""
    checks: dict[str, Check] = {}
    for position, config in enumerate(configs):
        for kind, arguments, on_fail in _expectations(config, project_folder):
            subject = [
                config.table,
                arguments.get("column"),
                re.sub(r"^expect_(column_(values_)?)?(to_)?", "", kind),
            ]
            wanted = re.sub(r"[^A-Za-z0-9]+", "_", config.name or "_".join(map(str, filter(None, subject))))
            identity = json.dumps([kind, config.table, arguments], sort_keys=True)
            name = unique_name(wanted.strip("_") or "check", identity, {*checks, *BUILT_IN_CHECKS})
            checks[name] = Check(name, kind, arguments, config.table, on_fail, position)
    return tuple(checks.values())


def reference_check_name(column: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]", "_", column)
    return unique_name(f"references_{plain}", column, () if plain == column else [f"references_{plain}"])


def _expectations(config: CheckConfig, project_folder: Path) -> Iterator[tuple[str, dict[str, Any], OnFail]]:
    if not config.suite:
        yield str(config.type), dict(config.model_extra or {}), config.on_fail
        return
    path = project_folder / config.suite
    try:
        for each in json.loads(path.read_bytes())["expectations"]:
            only_warns = (
                each.get("severity") in ("warning", "info") and "on_fail" not in config.model_fields_set
            )
            on_fail = "warn" if only_warns else config.on_fail
            yield str(each.get("type") or each["expectation_type"]), dict(each["kwargs"]), on_fail
    except OSError as error:
        raise ValueError(f"cannot read the suite {path.name}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ValueError(f"{path.name} is not a Great Expectations suite in JSON") from None
