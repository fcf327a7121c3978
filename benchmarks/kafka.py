"""A backlog of JSON messages into DuckDB, beside the bare client: `python -m benchmarks.kafka`."""

import json
import random
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import click
import duckdb
import yaml

from benchmarks.measure import BenchmarkError, Measurement, measure, medians
from lakehouse_tests.servers import kafka
from lakehouse_tests.servers.offline import isolate_environment

TARGET = 2
MESSAGES_A_PARTITION = 16_000  # The mock cluster keeps no more than 5 MB of each.
BARE = """
import json, sys
from confluent_kafka import Consumer, TopicPartition
url, partitions, left, decodes = sys.argv[1], *map(int, sys.argv[2:])
tuning = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10}
consumer = Consumer({"bootstrap.servers": url, "group.id": "bare", "enable.auto.commit": False, **tuning})
consumer.assign([TopicPartition("orders", number, 0) for number in range(partitions)])
while left:
    for message in consumer.consume(20_000, 0.02):
        row = json.loads(message.value()) if decodes else message.value()
        left -= 1
consumer.close()
"""


def fill(cluster: kafka.Cluster, count: int, partitions: int) -> None:
    cluster.create("orders", partitions)
    # The mock sends one batch of a partition for each fetch, so their size must not depend on timing.
    batching = {"queue.buffering.max.messages": count, "batch.num.messages": 1000, "linger.ms": 60_000}
    chance, producer = random.Random(1), cluster.producer(**batching)
    for number in range(count):
        row = {
            "id": number,
            "customer": chance.randrange(10**5),
            "status": chance.choice(["new", "paid", "sent"]),
            "total": chance.randrange(10**5) / 100,
            "items": chance.randrange(1, 9),
            "is_gift": number % 7 == 0,
            "country": chance.choice(["DE", "JP", "US", "BR"]),
            "note": f"{chance.getrandbits(128):032x}",
            "updated_at": f"{datetime.fromtimestamp(1_700_000_000 + number, UTC):%FT%TZ}",
        }
        producer.produce("orders", json.dumps(row), str(number), number % partitions)
    producer.flush()


def load(url: str, count: int, table: dict[str, object], folder: Path) -> Measurement:
    (folder / "sources").mkdir()
    (folder / "sources/k.yaml").write_text(
        yaml.safe_dump({"type": "kafka", "url": url, "tables": {"orders": table}})
    )
    (folder / "lakehouse.yaml").write_text(f"start_date: {datetime.now(UTC):%F}\n")
    run = measure([Path(sys.executable).with_name("lakehouse"), "run"], folder, {})
    with duckdb.connect(folder / "warehouse.duckdb") as warehouse:
        found = warehouse.execute("select count(*), sum(id) from k.orders").fetchone()
    if found != (count, sum(range(count))):
        raise BenchmarkError(f"The warehouse has {found}.")
    return run


@click.command(context_settings={"show_default": True})
@click.option("--messages", "count", default=1_000_000)
@click.option("--repeats", default=3, help="Runs of each, for the median.")
def main(count: int, repeats: int) -> None:
    """Time whole processes, against librdkafka's mock cluster in this one."""
    isolate_environment()
    partitions = count // MESSAGES_A_PARTITION + 1
    with closing(kafka.Cluster(1)) as cluster:
        fill(cluster, count, partitions)
        bare = [sys.executable, "-c", BARE, cluster.url, str(partitions), str(count)]
        contestants = {
            "The client, fetching": lambda folder: measure([*bare, "0"], folder, {}),
            "The client, with json.loads": lambda folder: measure([*bare, "1"], folder, {}),
            "lakehouse, append": lambda folder: load(cluster.url, count, {}, folder),
            "lakehouse, merge": lambda folder: load(cluster.url, count, {"key": ["id"]}, folder),
        }
        runs: dict[str, list[Measurement]] = {name: [] for name in contestants}
        for name in list(contestants) * repeats:
            with tempfile.TemporaryDirectory(prefix="lakehouse-bench-") as folder:
                runs[name].append(contestants[name](Path(folder)))
    for name, run in ((name, medians(own)) for name, own in runs.items()):
        line = f"{name}: {run.seconds:.1f} s, {run.cpu_seconds:.1f} CPU-s, {run.peak_bytes / 1e9:.2f} GB"
        ratio = run.seconds / medians(runs["The client, fetching"]).seconds
        verdict = f", {ratio:.2f}x fetching (target {TARGET}x: {'met' if ratio <= TARGET else 'MISSED'})"
        click.echo(line + verdict * name.startswith("lakehouse"))


if __name__ == "__main__":
    main()
