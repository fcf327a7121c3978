"""Extracts a table that is copied whole, since its source cannot give the rows of a past day."""

from collections.abc import Mapping
from datetime import date

from lakehouse.config.days import ONE_DAY
from lakehouse.lake.manifest import RawManifest, RawState
from lakehouse.lake.raw_day import RawDay
from lakehouse.pipeline.extract.extractor import BatchListener, Extractor, store_batches


class FullTableExtractor(Extractor):
    """A capture is filed under today, or under yesterday by the scheduled run that closes it."""

    def extract(self, raw: RawDay, listener: BatchListener) -> RawManifest:
        source, held = self.table.source, raw.manifest
        today = source.project.today()
        state: RawState = "open" if source.is_open(raw.day) else "sealed"
        closes_day = (
            self.options.closing and raw.day == today - ONE_DAY and not (held and held.state == "sealed")
        )
        if raw.day == today or closes_day:
            return self.capture(raw, state, listener)
        if held is None:
            return raw.publish((), "not_captured", self.reader.origin(self.table))
        state = state if held.state == "open" else held.state
        if (
            not (held.rows or self.table.config.allow_empty)
            and self.lake.failure(self.table, raw.day).manifest
        ):
            return self._give_up_empty_capture(raw, state, held.origin)
        return raw.publish(held.files, state, held.origin, held.inputs, held.parsed_with)

    def _give_up_empty_capture(self, raw: RawDay, state: RawState, origin: str) -> RawManifest:
        """A past day cannot be read again, so it would fail for ever. It goes back to what last passed."""
        clean = self.lake.clean(self.table, raw.day).manifest
        if not (clean and (passed := raw.kept_revisions().get(clean.raw_revision)) and passed.rows):
            return raw.publish((), "not_captured", origin)
        files = store_batches(raw, self.lake.read(passed.files))
        return raw.publish(files, state, passed.origin, passed.inputs, passed.parsed_with)

    def capture(self, raw: RawDay, state: RawState, listener: BatchListener) -> RawManifest:
        files = store_batches(raw, self.read(raw), listener)
        return raw.publish(files, state, self.reader.origin(self.table))

    def due_days(self, manifests: Mapping[date, RawManifest]) -> set[date]:
        source = self.table.source
        today = source.project.today()
        # Today is due whatever its manifest says: the repair of a wrong clock leaves it `not_captured`.
        return (super().due_days(manifests) & manifests.keys()) | (
            {today} if today >= source.start_date else set()
        )
