"""A step's variables for a day: its dates, and those under `variables` and `computed`."""

import traceback
from collections.abc import Callable
from datetime import date
from typing import Any

from lakehouse.config.days import DAY_PLACEHOLDERS, PLACEHOLDER, Window
from lakehouse.config.model import Deferred
from lakehouse.config.project import Step
from lakehouse.core.user_code import load_function
from lakehouse.errors import DataError

Variables = dict[str, Any]


def day_variables(step: Step, window: Window) -> Variables:
    """The day's own, then the written ones, then the computed ones, each of which sees those before it."""
    variables: Variables = {"start": window.start, "end": window.end}
    for name in (each for each in DAY_PLACEHOLDERS if each not in variables):
        variables[name] = date.fromisoformat(window.fill(f"{{{name}}}"))
    for name, value in step.config.variables.items():
        variables[name] = (
            Deferred(window.fill(value.written)).resolve() if isinstance(value, Deferred) else value
        )
    for name, function in step.config.computed.items():
        variables[name] = call_function(step, function, variables)
    return variables


def call_function(
    step: Step, reference: str, variables: Variables, then: Callable[[Any], Any] = lambda same: same
) -> Any:
    """`then` is for a generator, whose errors come only as it is read."""
    function = load_function(reference, step.project.folder)
    try:
        return then(function(dict(variables)))
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise DataError(
            f"{reference} raised {type(error).__name__}: {error} ({place.filename}:{place.lineno})"
        ) from None


def share_a_file(step: Step, day: date, other: date) -> bool:
    """Whether the step exports both days to the same place. A computed name is taken to differ."""
    config = step.config
    assert config.export
    used = {name for name, _ in PLACEHOLDER.findall(config.export.to.written)}
    written = (getattr(config.variables.get(name), "written", "") for name in sorted(used))
    template = " ".join([config.export.to.written, *written])
    names = {Window(each, step.project.zone).fill(template) for each in (day, other)}
    return len(names) == 1 and used.isdisjoint(config.computed)
