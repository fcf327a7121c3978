"""The commands that get disturbed: what they start from, and what may come of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

from lakehouse_tests.faults import logs
from lakehouse_tests.faults.shop import DAYS, PERSON, TABLES, Notes, expected_notes
from lakehouse_tests.faults.steps import Part

Arguments = tuple[str, ...]

_RUN = ("run",)
_REFRESH = ("run", "--refresh", "--replace")
_REFRESH_TWO_DAYS = (*_REFRESH, "--from", str(DAYS[0]), "--to", str(DAYS[1]))
_FORGET = ("forget", "shop.orders", "--where", f"email={PERSON}", "--yes")
_UNCHANGED = (("first",),) * 3


@dataclass(frozen=True)
class Scenario:
    name: str
    command: Arguments
    versions: tuple[tuple[Any, ...], ...]
    """What a reader may see of each day, or of a log. The last is what the command and one more run leave."""
    lookback: str | None = "1h"
    """That of the run which has loaded the first edition beforehand. None: nothing has run."""
    edition: str = "first"
    lesser_commands: tuple[Arguments | None, ...] = ()
    """If the command fails, it may have done exactly what one of these does. None does nothing."""
    erases: bool = False
    rivals: tuple[Arguments, ...] = (_RUN,)
    """The commands that may race with it."""
    then: Arguments | None = None
    """A rival that leaves its mark, and so follows the command where nothing disturbs it."""
    are_files: bool = False
    log: str | None = None
    """The database, if the source is a log."""
    needs_snapshot: bool = False

    def with_log(self, database: str) -> "Scenario":
        """A log is never refreshed. What stands for that is a new snapshot of tables that are loaded."""
        if self is REFRESH:
            versions = ((logs.LAST - 1, logs.LAST),)
            return Scenario(
                "run that needs a new snapshot", _RUN, versions, log=database, needs_snapshot=True
            )
        seen = range(logs.LAST + 1) if self.edition == "second" else [logs.LAST]
        return replace(self, versions=(tuple(seen) if self.lookback else (logs.ABSENT, 0),), log=database)

    def with_files(self) -> "Scenario":
        """A file that changes replaces its rows, even in a sealed day."""
        versions = (("first", "second"),) * 3 if self.edition == "second" else self.versions
        return replace(self, versions=versions, are_files=True)

    @cached_property
    def whole_states(self) -> set[Notes]:
        days, erased = list(product(*self.versions)), {False, self.erases}
        notes = self._notes
        if not self.then:
            return {notes(*each) for each in product(days, erased)}
        # `forget` names one table, and loads what is published of that one.
        orders = {notes(*each, ["orders"]) for each in product(days, erased)}
        others = {notes(each, False, TABLES.keys() - {"orders"}) for each in days}
        return {tuple(sorted(one + other)) for one, other in product(orders, others)}

    @property
    def final_state(self) -> Notes:
        return self._notes([each[-1] for each in self.versions], self.erases)

    @property
    def _notes(self) -> Callable[..., Notes]:
        if self.log:  # MySQL has no arrays.
            return partial(logs.expected_notes, has_items=self.log != "MySQL")
        return partial(expected_notes, are_files=self.are_files)


FIRST_RUN = Scenario("first run", _RUN, (("absent", "first"),) * 3, lookback=None)
# Yesterday was still open and is sealed now, and today gains a part.
LATER_RUN = Scenario(
    "later run",
    _RUN,
    (("first",), ("first", "second over first"), ("first", "second")),
    lookback="24h",
    edition="second",
)
REFRESH = Scenario(
    "refresh",
    _REFRESH_TWO_DAYS,
    (("first", "second"),) * 3,
    edition="second",
    lesser_commands=((*_REFRESH, "--date", str(DAYS[0])), None),
    rivals=(_RUN, _REFRESH_TWO_DAYS),
)
REBUILD = Scenario("rebuild", ("rebuild",), _UNCHANGED)
FORGET = Scenario("forget", _FORGET, _UNCHANGED, lesser_commands=(None,), erases=True, rivals=(_RUN, _FORGET))
RUN_OVERTAKEN_BY_FORGET = replace(
    LATER_RUN, name="run that forget overtakes", erases=True, rivals=(_FORGET,), then=_FORGET
)

PHASES: dict[str, tuple[list[Scenario], list[Part]]] = {
    "extract": ([FIRST_RUN, LATER_RUN], ["source"]),
    "publish": ([FIRST_RUN, LATER_RUN], ["lake"]),
    "load": ([FIRST_RUN, LATER_RUN], ["warehouse"]),
    "refresh": ([REFRESH], ["source", "lake", "warehouse"]),
    "rebuild": ([REBUILD], ["lake", "warehouse"]),
    "forget": ([FORGET], ["lake", "warehouse"]),
}
