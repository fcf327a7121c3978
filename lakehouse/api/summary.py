"""What a run did: its counts for each table, its warnings and its failures."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from typing import Any

from lakehouse.config.project import Table
from lakehouse.pipeline.observer import Observer
from lakehouse.pipeline.outcomes import Checked, Failed, Layer, Loaded, Outcome, Swept, Warned

SUMMARY_COLUMNS = ("table", "days", "unchanged", "read", "rejected", "superseded", "loaded", "removed")


class Summary(Observer):
    """An observer that adds up a run's outcomes by table."""

    def __init__(self) -> None:
        self._loaded: dict[Table[Any], list[Loaded]] = {}
        self._warnings: dict[str, dict[str, None]] = {}
        self._failures: dict[str, dict[date | None, str]] = {}
        self.models: list[str] = []
        self.repairs: dict[str, str] = {}
        """What each table's sweep found."""

    @property
    def rows(self) -> list[tuple[Any, ...]]:
        return [row for table, days in self._loaded.items() for row in _count(table, days)]

    @property
    def warnings(self) -> list[list[str]]:
        """Grouped by table."""
        return [[subject + each for each in found] for subject, found in self._warnings.items()]

    @property
    def failures(self) -> list[list[str]]:
        """Grouped by table or source, with what stopped it first."""
        return [
            [f"{subject}{f' {day}' if day else ''}: {days[day]}" for day in sorted(days, key=bool)]
            for subject, days in self._failures.items()
            if days
        ]

    def on_outcome(self, outcome: Outcome) -> None:
        match outcome:
            case Loaded(table, manifest, changed):
                self._loaded.setdefault(table, []).append(outcome)
                notes = (
                    manifest.warnings
                    if manifest.captured
                    else ("not captured: the source has no copy of the table for this day",)
                )
                for note in notes if changed else ():
                    self._warn(str(table), f" {manifest.ds}: {note}")
            case Checked(table, _, day, result) if day and result.outcome in ("failed", "could not run"):
                # The others are among the day's warnings, or are the reason that it failed.
                if result.name == "volume" or outcome.layer is Layer.WAREHOUSE:
                    self._warn(str(table), f" {day}: {result}")
            case Swept(table) if outcome.description:
                self.repairs[str(table)] = outcome.description
            case Warned(subject, message):
                self._warn(subject, f": {message}")
            case Failed(subject, day, message):
                self._failures.setdefault(subject, {})[day] = message

    def on_error(self, subject: str, message: str) -> None:
        self._failures.setdefault(subject, {})[None] = message

    def on_model(self, name: str) -> None:
        self.models.append(name)

    def _warn(self, subject: str, text: str) -> None:
        self._warnings.setdefault(subject, {})[text] = None


def _count(table: Table[Any], days: list[Loaded]) -> Iterator[tuple[Any, ...]]:
    """Rows are counted for the days that changed the warehouse."""
    every = {day.manifest.ds for day in days}  # A retry or a repair may load a day twice.
    changed = {day.manifest.ds: day.manifest for day in days if day.changed}.values()
    loaded = sum((day.counts.loaded for day in days), Counter[str]())
    removed = sum((day.counts.removed for day in days), Counter[str]())
    yield (
        str(table),
        len(every),
        len(every) - len(changed),
        sum(manifest.read for manifest in changed),
        sum(manifest.rejected for manifest in changed),
        sum(day.counts.superseded for day in days),
        loaded[table.name],
        removed[table.name],
    )
    children = [child.name for manifest in changed for child in manifest.tables[1:]]
    for name in dict.fromkeys([*children, *loaded, *removed]):
        if name != table.name:
            yield (f"{table.source.name}.{name}", None, None, None, None, None, loaded[name], removed[name])
