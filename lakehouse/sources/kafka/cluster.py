"""The connection to a Kafka cluster. It reads ranges of offsets, joins no group, and commits nothing."""

import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, repeat
from operator import is_not, itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lakehouse.config.project import Source
from lakehouse.config.sources.kafka import KafkaSource
from lakehouse.core.redaction import redact
from lakehouse.core.streams import BATCH_BYTES
from lakehouse.errors import SetupError, TransientError

try:
    from confluent_kafka import (
        Consumer,
        IsolationLevel,
        KafkaError,
        KafkaException,
        Message,
        TopicCollection,
        TopicPartition,
    )
    from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]
except ImportError:
    raise SetupError("Kafka needs a client. Install it with: pip install 'lakehouse[kafka]'") from None

_FIRST_MESSAGES, _MOST_MESSAGES = 100, 5_000  # More would outgrow the processor's cache.
_POLL_SECONDS = 0.02
_REFUSALS = ("AUTHENTICATION", "AUTHORIZATION", "SASL", "_SSL", "INVALID_ARG", "TOPIC_EXCEPTION")
_TUNING = {"fetch.wait.max.ms": 50, "fetch.queue.backoff.ms": 10, "queued.max.messages.kbytes": 32 * 2**10}
_CONSUMING = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",  # Any other value passes over messages without a word.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
}


@dataclass(frozen=True)
class Topic:
    """A topic as it is now."""

    id: str | None
    """A topic that is deleted and made again has another. Brokers before Kafka 2.8 give none."""
    offsets: dict[int, range]
    """For each partition, from its oldest message up to its end or its first open transaction."""


@dataclass(frozen=True)
class Fetched:
    """Some messages of one topic. Those of a partition are in order."""

    messages: list[Any]
    partitions: NDArray[np.int64]
    offsets: NDArray[np.int64]
    unfinished: frozenset[int]
    """The partitions that may have more."""

    @cached_property
    def values(self) -> list[Any]:
        return list(map(Message.value, self.messages))

    @cached_property
    def value_array(self) -> pa.Array:
        return pa.array(self.values, pa.binary())

    def milliseconds(self) -> NDArray[np.int64]:
        """Negative for a message without a time."""
        return np.fromiter(map(itemgetter(1), map(Message.timestamp, self.messages)), np.int64)


class Cluster:
    """A source's clients, which connect on first use."""

    def __init__(self, source: Source[KafkaSource]) -> None:
        self._source = source
        self._timeout = source.config.timeout.total_seconds()
        self._complaint: KafkaError | None = None

    def settings(self) -> dict[str, Any]:
        config = self._source.config
        has_tls = bool(config.username or config.ca_bundle) if config.tls is None else config.tls
        settings: dict[str, Any] = {
            "bootstrap.servers": config.url.resolve(),
            "client.id": "lakehouse",
            "security.protocol": "sasl_" * bool(config.username) + ("ssl" if has_tls else "plaintext"),
            "reconnect.backoff.max.ms": 1000,
            "enable.metrics.push": False,
            "log_level": 0,
        }
        if config.username and config.password:
            settings["sasl.mechanism"] = config.mechanism
            settings |= {
                "sasl.username": config.username.resolve(),
                "sasl.password": config.password.resolve(),
            }
        if config.ca_bundle:
            settings["ssl.ca.location"] = str(self._source.project.path(config.ca_bundle))
        settings |= {name: value.resolve() for name, value in config.client.items()}
        return settings | {"allow.auto.create.topics": False, "error_cb": self._note}

    def describe(self, name: str) -> Topic:
        with self._errors(name):
            asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=self._timeout)
            found = self._result(asked[name])
            numbers = [each.id for each in found.partitions]
            first, last = (
                self._offsets(name, numbers, at) for at in (OffsetSpec.earliest(), OffsetSpec.latest())
            )
        has_id = found.topic_id.get_most_significant_bits() or found.topic_id.get_least_significant_bits()
        offsets = {number: range(first[number], last[number]) for number in numbers}
        return Topic(str(found.topic_id) if has_id else None, offsets)

    def fetch(self, topic: str, wanted: Mapping[int, range]) -> Generator[Fetched, None, None]:
        """Every committed message in these ranges. Compaction and transactions leave gaps in them."""
        ends, count = {number: each.stop for number, each in wanted.items()}, _FIRST_MESSAGES
        with self._errors(topic):
            self._consumer.assign([TopicPartition(topic, at, each.start) for at, each in wanted.items()])
            try:
                heard_at = time.monotonic()
                while ends:
                    if not (messages := self._consumer.consume(count, _POLL_SECONDS)):
                        self._refuse_if_denied()
                        if time.monotonic() - heard_at > self._timeout:
                            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
                        continue
                    before = set(ends)
                    fetched = _within(messages, ends)
                    self._consumer.incremental_unassign(
                        [TopicPartition(topic, at) for at in before - set(ends)]
                    )
                    if fetched.messages:
                        size = fetched.value_array.nbytes // len(fetched.messages)
                        count = max(min(BATCH_BYTES // (size + 1), 4 * count, _MOST_MESSAGES), 1)
                        yield fetched
                    if fetched.messages or len(ends) < len(before):
                        heard_at = time.monotonic()
            finally:
                self._consumer.unassign()

    def close(self) -> None:
        vars(self).pop("_admin", None)
        if consumer := vars(self).pop("_consumer", None):
            consumer.close()

    @cached_property
    def _admin(self) -> Any:
        return AdminClient(self.settings())

    @cached_property
    def _consumer(self) -> Any:
        return Consumer({"group.id": "lakehouse"} | _TUNING | self.settings() | _CONSUMING)

    def _offsets(self, topic: str, partitions: list[int], at: Any) -> dict[int, int]:
        asked = self._admin.list_offsets(
            {TopicPartition(topic, number): at for number in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=self._timeout,
        )
        return {each.partition: self._result(future).offset for each, future in asked.items()}

    def _result(self, future: Any) -> Any:
        """The client tells of a refused login only when it is polled, and would try it again and again."""
        while True:
            try:
                return future.result(0.1)
            except TimeoutError:
                self._admin.poll(0)
                self._refuse_if_denied()

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN and not _is_about_the_group(error):
            self._complaint = error

    def _refuse_if_denied(self) -> None:
        if self._complaint is not None and _is_refusal(self._complaint):
            raise KafkaException(self._complaint)

    @contextmanager
    def _errors(self, topic: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            error, complaint, self._complaint = raised.args[0], self._complaint, None
            said = f"Cannot read the topic {topic} at {self._source.config.url}: {redact(error.str())}."
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise SetupError(f"{said} Name another as the table's `topic`.") from None
            if _is_refusal(error):
                raise SetupError(f"{said} See the source's `username`, `tls` and `ca_bundle`.") from None
            raise TransientError(
                f"{said} {redact(complaint.str())}" if complaint is not None else said
            ) from None


def _within(messages: list[Any], ends: dict[int, int]) -> Fetched:
    """Leaves out the client's notices and what lies past `ends`, from which it takes finished partitions."""
    is_message = np.ones(len(messages), bool)
    has_notices = any(map(is_not, map(Message.error, messages), repeat(None)))
    for at, error in enumerate(map(Message.error, messages)) if has_notices else ():
        is_message[at] = error is None
        if error is not None and error.code() != KafkaError._PARTITION_EOF and not _is_about_the_group(error):
            raise KafkaException(error)
    partitions, offsets = (
        pa.array(list(map(number, messages)), pa.int64()).fill_null(-1).to_numpy()
        for number in (Message.partition, Message.offset)
    )
    stops = np.full(max(partitions.max(), *ends) + 2, -1)  # The last is for notices of no partition.
    stops[list(ends)] = list(ends.values())
    is_wanted = is_message & (offsets < stops[partitions])
    # The notice of a partition's end has the next offset.
    for number in set(partitions[offsets + is_message >= stops[partitions]].tolist()):
        ends.pop(number, None)
    if not is_wanted.all():
        messages = list(compress(messages, is_wanted.tolist()))
    return Fetched(messages, partitions[is_wanted], offsets[is_wanted], frozenset(ends))


def _is_refusal(error: KafkaError) -> bool:
    return any(word in error.name() for word in _REFUSALS)


def _is_about_the_group(error: KafkaError) -> bool:
    """The client wants a group's name, and looks it up, though we have no use for one."""
    return error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
