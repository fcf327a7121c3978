"""The options of `type: mongodb`: a MongoDB database."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator

from lakehouse.config.model import Deferred
from lakehouse.config.sources.database import DatabaseSource, DatabaseTable

CursorType = Literal["date", "objectid", "text", "epoch", "number"]


class MongoTable(DatabaseTable):
    collection: str | None = None
    """Its name in the database, where that differs from its name here."""
    filter: dict[str, Any] = Field(default_factory=dict)
    """A MongoDB query, in Extended JSON."""
    projection: dict[str, Any] = Field(default_factory=dict)
    """A list of fields, or a projection such as `{card: 0}`. `_id` is always read."""
    cursor_type: CursorType | None = None
    """How the cursor is stored. By default `number` for small integers, `objectid` for `_id`, else `date`."""

    def narrowed(self, fields: tuple[str, ...]) -> Self:
        if self.projection or {".", "$"} & set("".join(fields)):
            return self
        return self.model_copy(update={"projection": dict.fromkeys(fields, 1)})

    @field_validator("projection", mode="before", json_schema_input_type=dict[str, Any] | list[str])
    @classmethod
    def _allow_a_list(cls, projection: Any) -> Any:
        return dict.fromkeys(map(str, projection), 1) if isinstance(projection, list) else projection

    @field_validator("projection")
    @classmethod
    def _keep_the_id(cls, projection: dict[str, Any]) -> dict[str, Any]:
        if projection.get("_id", 1) != 1:
            raise ValueError("`_id` is always read; leave it out of the warehouse with `drop: [_id]`")
        return projection


class MongoSource(DatabaseSource[MongoTable]):
    holds_bson = True

    type: Literal["mongodb"]
    """A MongoDB database."""
    url: Deferred
    """A connection string: `mongodb://…` or `mongodb+srv://…`."""
    database: Deferred | None = None
    """By default, the one in the URL."""
    snapshot: bool = True
    """Reads a day's collections at one point in time, where the server can."""

    @property
    def own_names(self) -> list[str]:
        return [table.collection or name for name, table in self.tables.items()]

    def address(self) -> dict[str, str | None]:
        return {"url": self.url.resolve(), "database": self.database.resolve() if self.database else None}
