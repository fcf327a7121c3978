"""The base of every configuration model, and the value types they share."""

import os
import re
from datetime import date, datetime, timedelta
from typing import Annotated, Any, get_args
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)
from pydantic_core import core_schema

from lakehouse.config.variables import Variables, current_variables
from lakehouse.core.redaction import redact, remember_secret, remember_url_password
from lakehouse.core.suggestions import did_you_mean
from lakehouse.errors import SetupError

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def _substitute(text: str, variables: Variables | None, *, secret: bool) -> str:
    def value_of(match: re.Match[str]) -> str:
        name, default = match.groups()
        value = (variables or os.environ).get(name)
        if not value and default is not None:
            return str(default)
        if value is None:
            raise SetupError(
                f"The variable {name} is not set. Export it, or put it in the project's .env file."
            )
        if secret:
            remember_secret(value, f"${{{name}}}")
        return value

    return _VARIABLE.sub(value_of, text)


class Deferred:
    """A setting whose `${NAME}` variables are read only when it is used, and then kept out of messages."""

    def __init__(self, written: str) -> None:
        self.written = written
        self._variables = current_variables()

    def resolve(self) -> str:
        value = _substitute(self.written, self._variables, secret=True)
        remember_url_password(value)
        return value

    def __str__(self) -> str:
        return redact(self.written)

    def __repr__(self) -> str:
        return repr(str(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Deferred) and other.written == self.written

    def __hash__(self) -> int:
        return hash(self.written)

    @classmethod
    def __get_pydantic_core_schema__(cls, _source: Any, _handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            cls,
            core_schema.str_schema(coerce_numbers_to_str=True),
            serialization=core_schema.to_string_ser_schema(when_used="always"),
        )


class Secret(Deferred):
    """A password, token or key: hidden even where the file spells it out."""

    def resolve(self) -> str:
        value = super().resolve()
        if not _VARIABLE.fullmatch(self.written):
            remember_secret(value)
        return value

    def __str__(self) -> str:
        return "***"


def _is_deferred(annotation: Any) -> bool:
    if any(map(_is_deferred, get_args(annotation))):
        return True
    return isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Deferred)


class Model(BaseModel):
    # An option's docstring is its entry in docs/reference.md, and its hint in editors.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _read_variables(cls, values: Any) -> Any:
        """Settings that are not `Deferred` shape the definitions, so their variables are read at once."""
        if not isinstance(values, dict):
            return values
        values = dict(values)
        for name, field in cls.model_fields.items():
            value = values.get(key := field.alias or name)
            if isinstance(value, str) and "${" in value and not _is_deferred(field.annotation):
                try:
                    values[key] = _substitute(value, current_variables(), secret=False)
                except SetupError as unset:
                    values[key] = unset  # No field accepts this, so it is reported beside the other faults.
        return values


_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DAYS = 36_500


def _parse_duration(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    pattern = r"(\d+(?:\.\d+)?) ?(s|secs?|seconds?|m|mins?|minutes?|h|hours?|d|days?)|0"
    if not (match := re.fullmatch(pattern, str(value))):
        raise ValueError("write a duration such as 30s, 15m, 1h or 2d")
    seconds = float(match[1]) * _UNITS[match[2][0]] if match[1] else 0
    if seconds > _LONGEST_DAYS * _UNITS["d"]:
        raise ValueError(f"write a duration of at most {_LONGEST_DAYS}d")
    return timedelta(seconds=seconds)


def spell_duration(duration: timedelta) -> str:
    seconds = int(duration.total_seconds())
    unit = next(unit for unit in reversed(_UNITS) if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def _parse_share(value: Any) -> Any:
    share = float(value[:-1]) / 100 if re.fullmatch(r"\d+(\.\d+)?%", str(value)) else value
    if not (isinstance(share, int | float) and 0 <= share <= 1):
        raise ValueError("write a share such as 5% or 0.05")
    return share


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _check_year(day: date) -> date:
    """A slip such as 0024 would plan hundreds of thousands of days."""
    if not 1900 <= day.year < 3000:
        raise ValueError("expected a date such as 2024-01-31, in the years 1900 to 2999")
    return day


def _check_cron(schedule: str) -> str:
    from cronsim import CronSim, CronSimError

    try:
        CronSim(schedule, datetime.min)
    except CronSimError as error:
        raise ValueError(f"{error}. Write five cron fields, such as '30 3 * * 0'") from None
    if len(schedule.split()) != 5:
        raise ValueError("write five cron fields, such as '30 3 * * 0'")
    return schedule


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"unknown time zone '{name}'. {did_you_mean(name, available_timezones())}") from None
    return name


Zone = Annotated[str, AfterValidator(_check_zone)]
StartDate = Annotated[date, AfterValidator(_check_year)]
Cron = Annotated[str, AfterValidator(_check_cron), Field(title="cron")]
Duration = Annotated[
    timedelta, BeforeValidator(_parse_duration, json_schema_input_type=str | int), Field(title="duration")
]
Share = Annotated[
    float, BeforeValidator(_parse_share, json_schema_input_type=str | float), Field(title="share")
]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
"""A list of names, where one alone needs no brackets."""
FunctionName = Annotated[str, StringConstraints(pattern=r"^[\w.]+:[\w.]+$"), Field(title="function")]


def _check_owners(owners: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"team:[\w-]+|[\w.+-]+@[\w-]+(\.[\w-]+)+", owner, re.ASCII) for owner in owners):
        raise ValueError("an owner is an email address, or team:NAME")
    return owners


Owners = Annotated[Names, AfterValidator(_check_owners)]
