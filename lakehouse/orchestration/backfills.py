"""The class of Dagster's instance, which starts a backfill at once and keeps few events of its early days."""

import time
from collections.abc import Mapping
from datetime import date, timedelta
from threading import Event
from typing import Any

import dagster as dg

from lakehouse.orchestration import compat

DETAILED_DAYS = 7
"""Of many days that are reported together, these last ones get all their metadata and checks."""
SOURCE_STEP_TAG = "lakehouse/loads"

_LOOK_SECONDS = 0.5


class Instance(compat.CustomInstance):
    """`instance_class` in dagster.yaml names it, so the daemon and the webserver have it too."""

    def __init__(self, **parts: Any) -> None:
        super().__init__(**parts)
        compat.keep_connections(self)
        compat.narrow_planned_days(self, SOURCE_STEP_TAG, _detailed_range)
        compat.replace_backfill_pause(_Pause)


def first_detailed_day(last: date) -> date:
    return last - timedelta(DETAILED_DAYS - 1)


def _detailed_range(tags: Mapping[str, str]) -> dict[str, str]:
    start, end = (f"dagster/asset_partition_range_{each}" for each in ("start", "end"))
    if not (start in tags and end in tags):
        return {}
    return {start: max(tags[start], first_detailed_day(date.fromisoformat(tags[end])).isoformat())}


class _Pause:
    """The backfill daemon's 30 seconds between two looks, which end as soon as it has something to do."""

    def __init__(self, instance: dg.DagsterInstance, shutdown: Event) -> None:
        self._instance, self._shutdown = instance, shutdown
        self._seen: object = ({}, set())

    def wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while not self._shutdown.wait(_LOOK_SECONDS):
            before, self._seen = self._seen, compat.backfill_progress(self._instance)
            if self._seen != before or time.monotonic() >= until:
                return
