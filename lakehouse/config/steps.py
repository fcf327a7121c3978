"""`steps/NAME.yaml`: a SQL file, a script or an export that runs for each day."""

import re
from collections.abc import Container
from datetime import timedelta
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from lakehouse.config.days import DAY_PLACEHOLDERS, check_placeholders
from lakehouse.config.exports import ExportConfig
from lakehouse.config.model import Deferred, Duration, FunctionName, Model, Names, Owners, StartDate
from lakehouse.config.spark import SparkConfig

SCRIPT_KINDS = {".sh": "shell", ".py": "python", ".r": "r"}
PLAIN_NAME = re.compile(r"[a-z][a-z0-9_]*")
# Scripts get each variable as LAKEHOUSE_<NAME>, beside LAKEHOUSE_ENV and LAKEHOUSE_PROJECT.
_TAKEN_NAMES = (*DAY_PLACEHOLDERS, "env", "project")


def _check_value(value: Any) -> Any:
    if not isinstance(value, str | int | float):
        raise ValueError("expected text, a number, true or false. A value that starts with { needs quotes")
    return check_placeholders(value) if isinstance(value, str) else value


def check_variable_name(name: str, taken: Container[str] = ()) -> None:
    if name in _TAKEN_NAMES or name in taken or not PLAIN_NAME.fullmatch(name):
        raise ValueError(f"the name '{name}' is taken, or is not in lower snake case; rename it")


class _QueryOrFunction(Model):
    sql: str | None = None
    python: FunctionName | None = None

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        if (self.sql is None) == (self.python is None):
            raise ValueError("give either an `sql` query or a `python` function")
        return self


class Condition(_QueryOrFunction):
    sql: str | None = None
    """A query of the warehouse, whose first value must be true."""
    python: FunctionName | None = None
    """A function that takes the step's variables and must return true, in place of `sql`."""


class ForEach(_QueryOrFunction):
    sql: str | None = None
    """A query of the warehouse. Each row is an item, and its columns are variables."""
    python: FunctionName | None = None
    """A function that takes the step's variables and returns the items, in place of `sql`."""
    at_once: int = Field(4, ge=1, le=64)
    """How many items run side by side."""


class StepConfig(Model):
    description: str | None = None
    """What the step does, for the UI."""
    owners: Owners = ()
    """Email addresses or `team:NAME`, for the UI."""
    sql: str | None = None
    """A SQL file to run in the warehouse, in one transaction."""
    script: str | None = None
    """A `.sh`, `.py` or `.R` file to run, in place of `sql`."""
    export: ExportConfig | None = None
    """Writes a query's result to a file or to another database, in place of `sql`."""
    spark: SparkConfig | None = None
    """Runs the `sql` on Spark SQL. Or runs the Python `script` on Spark, which publishes a table."""
    for_each: ForEach | None = None
    """Runs the step once for each row of a query, or each item of a function."""
    depends_on: Names = ()
    """Tables as `SOURCE.TABLE`, dbt models as `dbt.MODEL`, and other steps by name."""
    run_on: Literal["success", "failure", "always"] = "success"
    """How the steps and tables that it depends on must have ended."""
    when: Condition | None = None
    """Skips the days for which this is not true."""
    variables: dict[str, Annotated[int | float | bool | Deferred, BeforeValidator(_check_value)]] = {}
    """Values for the SQL or the script. Text may hold a day's placeholders."""
    computed: dict[str, FunctionName] = {}
    """Further variables, each the result of a function that takes the variables so far."""
    start_date: StartDate | None = None
    """The first day that runs by itself. Without it, a new step runs for every loaded day."""
    open_days: bool = True
    """Also runs for an open day, after each load that changes it. Else it waits for the seal."""
    timeout: Duration = Field(timedelta(hours=1), gt=timedelta())
    """How long a script or Spark may run for one day, or for one item."""

    @property
    def file(self) -> str:
        return self.sql or self.script or ""

    @property
    def kind(self) -> str:
        return SCRIPT_KINDS[PurePath(self.script).suffix.lower()] if self.script else "sql"

    @property
    def publishes(self) -> bool:
        """Whether it has a table in the lake."""
        return bool(self.spark and self.script)

    @field_validator("script")
    @classmethod
    def _check_extension(cls, script: str | None) -> str | None:
        if script is not None and PurePath(script).suffix.lower() not in SCRIPT_KINDS:
            raise ValueError("name a file that ends in .sh, .py or .R, without arguments")
        return script

    @field_validator("variables", "computed")
    @classmethod
    def _check_names(cls, variables: dict[str, Any]) -> dict[str, Any]:
        for name in variables:
            check_variable_name(name)
        return variables

    @model_validator(mode="after")
    def _check_work(self) -> Self:
        if sum(map(bool, (self.sql, self.script, self.export))) != 1:
            raise ValueError("give either an `sql` file or a `script`, or else an `export`")
        if self.spark and not (self.sql or self.kind == "python"):
            raise ValueError("`spark` goes with a `script` in Python, or with `sql`")
        if self.for_each and (self.publishes or (self.export and self.export.table)):
            raise ValueError("this step writes one table, so it takes no `for_each`; join the items instead")
        if not (self.script or self.spark) and "timeout" in self.model_fields_set:
            raise ValueError("`timeout` is for scripts; in SQL, set the warehouse's own statement timeout")
        if twice := self.variables.keys() & self.computed.keys():
            raise ValueError(f"'{min(twice)}' is under both `variables` and `computed`; remove one")
        return self
