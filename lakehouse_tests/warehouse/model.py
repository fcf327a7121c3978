"""The load modes as the manual describes them, computed in memory from every day at once."""

from dataclasses import dataclass
from datetime import datetime, time
from itertools import groupby

from lakehouse_tests.warehouse.feeding import day


@dataclass
class Version:
    day: int
    position: int
    row: dict
    since: tuple = ()
    """The place of the key's last row with `as_of`, up to this one."""

    @property
    def key(self):
        return self.row["id"], self.row["part"]

    @property
    def content(self):
        return self.row.get("v"), tuple(tuple(item["tags"]) for item in self.row.get("items", ()))


class Model:
    def __init__(self, options, zone):
        self.mode, self.zone = options["load"], zone
        self.is_full = options.get("full", False)
        self.cursor = options.get("cursor")

    def table(self, days):
        """Rows as (key, day, value, nested tags), and for scd2 the period. A day of None was not captured."""
        days = {number: rows for number, rows in sorted(days.items()) if rows is not None}
        versions = [
            Version(number, position, row)
            for number, rows in days.items()
            for position, row in enumerate(rows)
            if not is_rejected(row)
        ]
        if self.mode in ("append", "snapshot", "replace"):
            return [self._shown(each) for each in versions if self.mode != "replace" or each.day == max(days)]
        if self.is_full and self.mode != "scd0":
            versions += self._absences(days, {each.key for each in versions})
        stated = {}
        for each in sorted(versions, key=lambda each: (each.day, each.position)):
            if each.row.get("as_of"):
                stated[each.key] = each.day, each.position
            each.since = stated.get(each.key, ())
        versions.sort(key=lambda each: (each.key, self._rank(each)))
        of_key = getattr(self, f"_{self.mode}")
        return [row for _, group in groupby(versions, lambda each: each.key) for row in of_key(list(group))]

    def _absences(self, days, keys):
        return [
            Version(number, 0, {"id": id_, "part": part, "absent": True})
            for number, rows in days.items()
            if all(row["id"] is not None for row in rows)
            for id_, part in keys - {(row["id"], row["part"]) for row in rows}
        ]

    def _rank(self, version):
        cursor = version.row.get(self.cursor)
        by_cursor = (cursor is not None, cursor or 0)
        if self.mode == "scd2" and self.cursor == "at" and not self.is_full:
            by_cursor = self._date(version)
        by_statement = version.since, not version.row.get("as_of")
        return version.day if self.is_full else 0, by_statement, by_cursor, version.day, version.position

    def _date(self, version):
        if version.row.get("as_of"):
            return version.row["as_of"]
        written = self.cursor == "at" and version.row.get("at")
        moment = datetime.fromisoformat(written) if written else datetime.combine(day(version.day), time())
        return moment.replace(tzinfo=self.zone)

    def _is_gone(self, version):
        return version.row.get("absent") or version.row.get("gone")

    def _shown(self, version):
        return version.key, day(version.day), *version.content

    def _merge(self, versions):
        shown = versions[-1]
        if self._is_gone(shown):
            return []
        winners = [list(of_day)[-1] for _, of_day in groupby(versions, lambda each: each.day)]
        while self.is_full and winners and winners[-1].row == versions[-1].row:
            shown = winners.pop()
        return [self._shown(shown)]

    def _scd0(self, versions):
        living = [each for each in versions if not self._is_gone(each)]
        return [] if self._is_gone(versions[-1]) else [self._shown(living[0])]

    def _scd2(self, versions):
        transactions = groupby(versions, lambda each: each.row.get("as_of") or id(each))
        versions = [list(rows)[-1] for _, rows in transactions]
        runs = groupby(versions, lambda each: None if self._is_gone(each) else each.content)
        changes = [next(run) for _, run in runs]
        while changes and self._is_gone(changes[0]):
            del changes[0]
        dates = [self._date(each) for each in changes]
        starts = [max(dates[: at + 1]) if self.is_full else min(dates[at:]) for at in range(len(dates))]
        return [
            (*self._shown(each), start, end)
            for each, start, end in zip(changes, starts, [*starts[1:], None], strict=False)
            if not self._is_gone(each)
        ]


def is_rejected(row):
    return row["id"] is None or (row["v"] == "bad" and not row.get("gone"))
