"""Decides when a day that is read by its cursor has had its last row."""

from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo

from lakehouse.config import days
from lakehouse.config.days import ONE_DAY
from lakehouse.lake.raw_day import RawDay
from lakehouse.sources.reader import WindowReader

_NEAREST_ZONES = timedelta(minutes=15)  # No two zones differ by less.


def can_seal(reader: WindowReader, raw: RawDay) -> bool:
    """A cursor without a zone comes from a clock that may be many hours behind the project's.

    Unless `cursor_timezone` says which, the day stays open until it has ended everywhere, or until a later
    row shows that the source's clock has passed it.
    """
    table, window = raw.table, raw.window
    if table.source.is_open(window.day):
        return False
    if table.is_full or not table.config.cursor or (raw.manifest and raw.manifest.state == "sealed"):
        return True
    now, lookback = days.now(), table.source.config.lookback
    end = window.cursor_end if reader.is_cut_by_cursor(table) else window.end
    zone = table.stated_cursor_zone or timezone(days.LAST_OFFSET)
    last_time = end.replace(tzinfo=None)
    last_date = last_time if last_time.time() == time() else datetime.combine(last_time + ONE_DAY, time())
    if _moment(last_date, zone) + lookback <= now:
        return True
    latest = reader.latest_cursor(table, window, now.astimezone(table.cursor_zone))
    if not isinstance(latest, datetime):
        return not table.stated_cursor_zone and isinstance(latest, date) and latest >= last_date.date()
    if latest.tzinfo or _moment(last_time, zone) + lookback <= now:
        return True
    local_now = now.astimezone(table.cursor_zone).replace(tzinfo=None)
    is_punctual = latest >= last_time and latest > local_now - _NEAREST_ZONES
    return not table.stated_cursor_zone and (is_punctual or latest >= last_time + lookback)


def _moment(clock: datetime, zone: tzinfo) -> datetime:
    """Where the clocks go back, the second time that they show this."""
    return clock.replace(tzinfo=zone, fold=1).astimezone(UTC)
