"""How a caller follows a run as it goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lakehouse.config.project import Table
from lakehouse.pipeline.outcomes import Outcome


class Observer:
    """Callbacks for a run's progress. They do nothing here; a caller overrides those that it needs."""

    @contextmanager
    def stage(self, title: str, steps: int | None = None) -> Iterator[None]:
        """A source's days, dbt, or the steps."""
        yield

    def say(self, line: str) -> None:
        """A remark for a person who is watching."""

    def on_rows(self, table: Table[Any], rows: int) -> None:
        """More rows have been extracted."""

    def on_outcome(self, outcome: Outcome) -> None:
        """A table's day has passed a layer, or has failed. A retry reports its days again."""

    def on_tick(self, source: str, seconds: float) -> None:
        """A source that is followed has been asked for its changes, and they have been loaded."""

    def on_error(self, subject: str, message: str) -> None:
        """A source, dbt or an asset has stopped."""

    def on_model(self, name: str) -> None:
        """dbt has built a model."""
