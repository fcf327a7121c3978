"""Reads each table's topic from the offsets that the lake has, up to its end."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse.config import days
from lakehouse.config.project import Source, Table
from lakehouse.config.sources.kafka import KafkaSource, KafkaTable
from lakehouse.core.columns.raw import RAW_AS_OF
from lakehouse.core.columns.schema import Record
from lakehouse.core.streams import prefetch, rebatch
from lakehouse.errors import SetupError
from lakehouse.sources.kafka.cluster import Cluster, Topic
from lakehouse.sources.kafka.messages import MOMENT, KeySpelling, MessageDecoder
from lakehouse.sources.kafka.ordering import by_time
from lakehouse.sources.kafka.registry import SchemaRegistryClient
from lakehouse.sources.kafka.truncation import TruncateEvent, truncate_events
from lakehouse.sources.log import LogReader

_MOST_STRAY_MESSAGES = 10


class _Position(Record):
    """How far one table has read its topic."""

    topic: str
    topic_id: str | None = None
    offsets: dict[int, int] = {}
    """The next one to read, by partition."""
    last_time: tuple[int, int] = (0, 0)
    key_spelling: KeySpelling = KeySpelling()
    truncate_event: TruncateEvent | None = None
    """The last one."""


class KafkaReader(LogReader):
    """The reader for `type: kafka`."""

    source: Source[KafkaSource]

    def __init__(self, source: Source[KafkaSource]) -> None:
        super().__init__(source)
        self._cluster = Cluster(source)
        self._registry = SchemaRegistryClient(source)

    def origin(self, table: Table[KafkaTable]) -> str:
        return f"{self.source.config.url} {_topic_of(table)}"

    def check(self, table: Table[KafkaTable]) -> None:
        self._cluster.describe(_topic_of(table))

    def add_tables(self, position: Any, names: list[str]) -> Any:
        return position

    def acknowledge(self, position: Any) -> None:
        """Kafka keeps its messages whoever has read them."""

    def close(self) -> None:
        self._cluster.close()

    def read(self, position: Any) -> Iterator[tuple[dict[str, Any], Any]]:
        reached = dict(position or {})
        tables = self.source.tables.values()
        for table, topic in [(table, self._cluster.describe(_topic_of(table))) for table in tables]:
            held = _Position.model_validate(reached[table.name]) if table.name in reached else None
            if held is None or held.topic != _topic_of(table):
                offsets = {number: each.start for number, each in topic.offsets.items()}
                held = _Position(topic=_topic_of(table), offsets=offsets)
            wanted = _unread(table, held, topic)
            decoder = MessageDecoder(table, held.topic, self._registry, held.key_spelling)
            last_time, event, has_late_rows = held.last_time, held.truncate_event, False
            for batch in self._batches(table, {at: each for at, each in wanted.items() if each}, decoder):
                dated, start = batch, 0
                if table.config.takes_deletes:
                    dated, last_time = _dated_apart(batch, last_time)
                for row in truncate_events(batch) if table.config.envelope else ():
                    yield {table.name: dated[start:row]}, position
                    event, start = TruncateEvent.at(row, batch, dated), row + 1
                    yield {table.name: event.truncation()}, position
                yield {table.name: dated[start:]}, position
                has_late_rows |= bool(event and event.has_overtaken(batch[start:]).any())
            if event and has_late_rows:
                yield {table.name: event.truncation(is_repeated=True)}, position
            _refuse_if_misread(table, decoder, is_first=table.name not in reached)
            offsets = {number: max(each.start, each.stop) for number, each in wanted.items()}
            moved = {"offsets": offsets, "last_time": last_time, "key_spelling": decoder.key_spelling}
            moved |= {"topic_id": topic.id, "truncate_event": event}
            reached[table.name] = held.model_copy(update=moved).model_dump(mode="json")
        yield {}, reached

    def _batches(
        self, table: Table[KafkaTable], wanted: dict[int, range], decoder: MessageDecoder
    ) -> Iterator[pa.RecordBatch]:
        if not wanted:
            return
        with closing(self._cluster.fetch(_topic_of(table), wanted)) as fetched:
            decoded = ((decoder.batch(each), each.unfinished) for each in fetched)
            with closing(prefetch(decoded)) as ahead:
                is_merged = table.config.takes_deletes and len(wanted) > 1
                yield from prefetch(by_time(ahead) if is_merged else rebatch(batch for batch, _ in ahead))


def _topic_of(table: Table[KafkaTable]) -> str:
    return table.config.topic or table.written_name


def _unread(table: Table[KafkaTable], held: _Position, topic: Topic) -> dict[int, range]:
    """Each partition's offsets that the lake lacks. Raises if the topic lacks some too."""
    is_another = bool(held.topic_id and topic.id and held.topic_id != topic.id)
    wanted, losses = {}, {}
    for number, offsets in topic.offsets.items():
        start = held.offsets.get(number, 0)
        if is_another and start:
            losses[number] = f"partition {number} was deleted and made again since offset {start} was next"
        elif start < offsets.start:
            losses[number] = (
                f"offsets {start} to {offsets.start - 1} of partition {number} were removed unread"
            )
        elif start > offsets.stop:
            losses[number] = f"partition {number} ends at offset {offsets.stop}, and has been read to {start}"
        wanted[number] = offsets if number in losses else range(start, offsets.stop)
    stuck = {number: held.offsets.get(number, 0) for number in sorted(losses)}
    if not stuck.items() <= table.config.accept_loss.items():
        raise SetupError(
            f"{table} has lost its place in the topic {held.topic}: {'; '.join(losses.values())}. "
            f"To go on from the oldest message that is there, give the table `accept_loss: {stuck}`."
        )
    return wanted


def _refuse_if_misread(table: Table[KafkaTable], decoder: MessageDecoder, *, is_first: bool) -> None:
    """A message is decoded only once, so a wrong option must not use up the topic."""
    if not decoder.decoded and len(decoder.without_schema) > (0 if is_first else _MOST_STRAY_MESSAGES):
        raise SetupError(
            f"No new message of {table} can be decoded. The first: {decoder.without_schema[0]}. If they are "
            "bad messages, they will be rejected once a good one follows."
        )


def _dated_apart(batch: pa.RecordBatch, last: tuple[int, int]) -> tuple[pa.RecordBatch, tuple[int, int]]:
    """Messages with the same time go a microsecond apart, or `scd2` would keep only the last of a key's.

    `last` is the time of the message before, and how many have had it. No time is left in the future.
    """
    now = int(days.now().timestamp() * 10**6)
    times = np.minimum(batch[RAW_AS_OF].cast(pa.int64()).fill_null(now).to_numpy(), now)
    order = np.argsort(times, kind="stable")
    earlier = np.empty_like(times)
    earlier[order] = np.arange(len(times)) - np.searchsorted(times[order], times[order])
    earlier += (times == last[0]) * last[1]
    dated = batch.set_column(
        batch.schema.get_field_index(RAW_AS_OF), RAW_AS_OF, pa.array(times + earlier, MOMENT)
    )
    return dated, (int(times[-1]), int(earlier[-1]) + 1)
