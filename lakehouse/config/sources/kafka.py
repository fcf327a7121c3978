"""The options of `type: kafka`: topics of a Kafka cluster."""

from datetime import timedelta
from typing import Literal, Self

from pydantic import Field, model_validator

from lakehouse.config.model import Deferred, Duration, Secret, Share
from lakehouse.config.sources.log import LogSource, LogTable


class KafkaTable(LogTable):
    topic: str | None = None
    """Its topic, where that differs from its name here."""
    envelope: Literal["debezium"] | None = None
    """The messages are Debezium's change events, each with a row `before` and `after`."""
    accept_loss: dict[int, int] = Field(default_factory=dict)
    """Partitions, each with an offset that the topic no longer has. They go on from their oldest message."""
    max_rejected: Share = 1
    """A day fails when more than this share of its rows, and more than 10, are rejected."""

    @property
    def takes_deletes(self) -> bool:
        return bool(self.key) and (self.load is None or self.load.needs_key)

    @property
    def has_tombstones(self) -> bool:
        return self.takes_deletes

    @model_validator(mode="after")
    def _check_envelope(self) -> Self:
        if self.envelope and not self.takes_deletes:
            raise ValueError("`envelope` needs a `key`, and a `load` of merge, scd0 or scd2")
        return self


class KafkaSource(LogSource[KafkaTable]):
    runs_user_code = False
    has_offsets = True

    type: Literal["kafka"]
    """A Kafka cluster."""
    url: Deferred
    """Some of its brokers: `broker1:9092,broker2:9092`."""
    username: Deferred | None = None
    """For SASL."""
    password: Secret | None = None
    """For SASL."""
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """For SASL."""
    tls: bool | None = None
    """Whether to connect by TLS. By default it does if there is a `username` or a `ca_bundle`."""
    ca_bundle: str | None = None
    """A PEM file with the private authority that has signed the brokers' and the registry's certificates."""
    client: dict[str, Deferred] = Field(default_factory=dict)
    """More of librdkafka's settings, such as `ssl.key.location`."""
    schema_registry: Deferred | None = None
    """For Avro: the registry's URL, as `https://host` or `https://user:password@host`."""
    timeout: Duration = timedelta(seconds=30)
    """How long to wait for a broker or the registry."""

    @model_validator(mode="after")
    def _check_login(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both `username` and `password`")
        return self
