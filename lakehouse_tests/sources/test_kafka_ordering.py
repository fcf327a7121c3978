"""The merge of a topic's partitions gives what sorting them all would, however they arrive."""

import random
from itertools import accumulate

import pyarrow as pa
import pytest

from lakehouse.core.columns.raw import RAW_LINE, RAW_PARTITION, RAW_SENT
from lakehouse.sources.kafka import ordering

SCHEMA = pa.schema({RAW_PARTITION: pa.int64(), RAW_LINE: pa.int64(), RAW_SENT: pa.timestamp("us", "UTC")})


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(ordering, "BATCH_BYTES", 600)
    monkeypatch.setattr(ordering, "_PIECE_BYTES", 100)
    monkeypatch.setattr(ordering, "_MEMORY_BYTES", 1500)


def fetches(rows, size):
    for start in range(0, len(rows), size):
        batch = pa.record_batch(list(zip(*rows[start : start + size], strict=True)), SCHEMA)
        yield batch, {partition for partition, *_ in rows[start + size :]}


@pytest.mark.parametrize("seed", range(30))
def test_the_order_is_by_the_newest_time_so_far_then_partition_then_offset(seed):
    rng, left, expected = random.Random(seed), [], []
    for partition in rng.sample(range(50), rng.randint(2, 6)):
        pace = rng.choice([0, 0.1, 1, 10])
        times = [(int(at * pace) + rng.choice([0, 0, 3])) * 1000 for at in range(rng.randint(1, 120))]
        left.append([(partition, offset, time) for offset, time in enumerate(times)])
        expected += [(time, partition, offset) for offset, time in enumerate(accumulate(times, max))]
    arrived = []
    while left := list(filter(None, left)):
        rows, count = rng.choice(left), rng.choice([1, 5, 60])
        arrived += rows[:count]
        del rows[:count]
    merged = pa.Table.from_batches(ordering.by_time(fetches(arrived, rng.randint(1, 40)))).to_pylist()
    assert [(row[RAW_PARTITION], row[RAW_LINE]) for row in merged] == [row[1:] for row in sorted(expected)]


def test_partitions_that_keep_pace_are_passed_on_before_they_end():
    given = fetches([(at % 3, at // 3, at * 1000) for at in range(300)], 30)
    assert next(ordering.by_time(given))[RAW_LINE][:4].to_pylist() == [0, 0, 0, 1]
    assert len(list(given)) == 9
