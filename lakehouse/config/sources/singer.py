"""The options of `type: singer`: the streams of a Singer tap."""

from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from lakehouse.config.model import Duration, Names
from lakehouse.config.sources.base import SourceConfig
from lakehouse.config.table import Capture, TableConfig


class SingerTable(TableConfig):
    stream: str | None = None
    """Its stream, where that differs from its name here."""
    incremental: bool | None = None
    """Whether the tap goes on from its state. By default it does with a `cursor`, its replication key."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    """More of the stream's catalog metadata, such as `replication-method`."""

    @property
    def has_own_position(self) -> bool:
        return (
            bool(self.cursor and not self.holds_everything) if self.incremental is None else self.incremental
        )

    @property
    def capture(self) -> Capture:
        return Capture.LOG if self.has_own_position else Capture.FULL_TABLE

    @model_validator(mode="after")
    def _check_replication(self) -> Self:
        if self.has_own_position and self.holds_everything:
            raise ValueError(
                "an `incremental` stream gives changes, so it takes no `full`, `snapshot` or `replace`"
            )
        if self.has_own_position and not (self.key and (self.load is None or self.load.needs_key)):
            raise ValueError(
                "a tap sends its newest rows again, so an incremental stream needs a `key`, and a `load` of "
                "merge, scd0 or scd2. Or say `full: true`"
            )
        return self


class SingerSource(SourceConfig[SingerTable]):
    runs_user_code = False

    type: Literal["singer"]
    """A Singer tap."""
    command: Names = Field(min_length=1)
    """The tap's program, or a list of it and its first arguments. No shell reads it."""
    config: dict[str, Any] = Field(default_factory=dict)
    """The tap's own settings. Text may hold `${NAME}`."""
    catalog_option: Literal["--catalog", "--properties"] | None = "--catalog"
    """How the tap takes its catalog. Null for a tap that has no `--discover`."""
    timeout: Duration = Field(timedelta(hours=6), gt=timedelta())
    """How long the tap may run for one stream."""
