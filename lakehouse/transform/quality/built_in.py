"""The checks that every table has without declaring any. They warn, and never block."""

from collections.abc import Iterator, Sequence
from datetime import date
from statistics import median
from typing import Any

from lakehouse.config import days
from lakehouse.config.project import Table
from lakehouse.config.table import Capture
from lakehouse.lake.lake import Lake
from lakehouse.lake.manifest import CheckResult, CleanManifest, RawManifest

RECENT_DAYS = 7
_FAR_OFF = 5
_FEWEST_DAYS = 3
_FEWEST_ROWS = 20  # Below this, a fivefold change is chance.


def result(name: str, passed: bool, observed: str, samples: Sequence[str] = ()) -> CheckResult:
    return CheckResult(
        name=name, outcome="passed" if passed else "failed", observed=observed, samples=tuple(samples)
    )


def day_checks(raw: RawManifest, clean: CleanManifest, recent_rows: Sequence[int]) -> Iterator[CheckResult]:
    yield result(
        "rejected_rows",
        not clean.rejected,
        f"{clean.rejected:,} of {clean.read:,} rows",
        list(clean.reasons)[:5],
    )
    drift = [warning for warning in clean.warnings if warning.startswith("drift")]
    yield result("schema_drift", not drift, f"{len(drift)} columns drifted", drift)
    yield _volume(raw, recent_rows)


def _volume(raw: RawManifest, recent_rows: Sequence[int]) -> CheckResult:
    if raw.state != "sealed":
        return CheckResult(
            name="volume", outcome="waiting", observed=f"the day is {raw.state.replace('_', ' ')}"
        )
    if len(recent_rows) < _FEWEST_DAYS:
        has_dried_up = not raw.rows and any(recent_rows)
        return result("volume", not has_dried_up, f"{raw.rows:,} rows")
    usual = median(recent_rows)
    low, high = sorted([raw.rows, usual])
    is_far_off = (high >= _FEWEST_ROWS and high > _FAR_OFF * low) or (not raw.rows and min(recent_rows) > 0)
    return result("volume", not is_far_off, f"{raw.rows:,} rows, and recent days have about {usual:,.0f}")


def duplicate_keys(table: Table[Any], day: date, superseded: int, lake: Lake) -> CheckResult:
    """`superseded` rows differ from another of their key and day, and only their position says which wins."""
    config = table.config
    raw = lake.raw(table, day).manifest if superseded and config.capture is Capture.WINDOW else None
    if raw and raw.state == "open":
        # Each run adds the states that it finds, and sealing keeps the last for each cursor.
        return CheckResult(name="duplicate_keys", outcome="waiting", observed="the day is open")
    is_accepted = not superseded or config.allow_duplicates
    observed = f"{superseded:,} rows were superseded by a row with the same key and other values"
    remedy = ". If `key` and `cursor` are right and that is expected, set `allow_duplicates: true`"
    return result("duplicate_keys", is_accepted, observed if is_accepted else observed + remedy)


def repaired_rows(table: Table[Any], repairs: str, *, only_deletions: bool) -> CheckResult:
    """A table that often needs other repairs than deletions has a cursor that cannot be trusted."""
    is_expected = not repairs or (only_deletions and table.config.deletes == "remove")
    advice = (
        "`deletes: remove` says that this is expected, and `deletes: keep` brings such rows back"
        if only_deletions
        else f"If this is common, have every write set `{table.config.cursor}`, or raise `lookback`"
    )
    observed = f"the sweep repaired {repairs or 'nothing'}"
    return result("repaired_rows", is_expected, observed if is_expected else f"{observed}. {advice}")


def newest_expected_day(table: Table[Any]) -> date:
    """The last day that could be sealed, allowing its run an hour."""
    source = table.source
    sealable = days.now() - source.config.lookback - days.ONE_DAY / 24
    return sealable.astimezone(source.project.zone).date() - days.ONE_DAY


def freshness(table: Table[Any], complete_days: set[date]) -> CheckResult:
    """`complete_days` are those that are captured, cleaned and loaded."""
    expected = newest_expected_day(table)
    if expected < table.source.start_date:
        return result("freshness", True, "no day is due yet")
    # A later capture of the whole table, or a later arrival, supersedes the expected day.
    is_superseded = table.config.capture.is_by_arrival and any(day > expected for day in complete_days)
    is_fresh = expected in complete_days or is_superseded
    return result("freshness", is_fresh, f"{expected} is {'loaded' if is_fresh else 'due and not loaded'}")
