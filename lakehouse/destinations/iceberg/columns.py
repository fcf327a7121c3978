"""Column types between DuckDB and Iceberg, and Iceberg's rules for changing them."""

from collections.abc import Mapping
from itertools import count
from typing import Any

from pyiceberg import types as ice
from pyiceberg.schema import Schema, assign_fresh_schema_ids

from lakehouse.destinations.sql.relations import quote
from lakehouse.errors import SetupError

_JSON = "JSON"  # Format version 2 has no such type, so it is the comment of a string column.
_SQL_NAMES: dict[ice.IcebergType, str] = {
    ice.BooleanType(): "BOOLEAN",
    ice.IntegerType(): "INTEGER",
    ice.LongType(): "BIGINT",
    ice.FloatType(): "FLOAT",
    ice.DoubleType(): "DOUBLE",
    ice.StringType(): "VARCHAR",
    ice.BinaryType(): "BLOB",
    ice.DateType(): "DATE",
    ice.TimeType(): "TIME",
    ice.TimestampType(): "TIMESTAMP",
    ice.TimestamptzType(): "TIMESTAMP WITH TIME ZONE",
}
_ICEBERG_TYPES: dict[str, ice.IcebergType] = {
    **{name.lower(): kind for kind, name in _SQL_NAMES.items()},
    **dict.fromkeys(("tinyint", "smallint", "utinyint", "usmallint"), ice.IntegerType()),
    **dict.fromkeys(("ubigint", "hugeint", "uhugeint"), ice.DecimalType(38, 0)),
    **dict.fromkeys(("uuid", "enum", "null"), ice.StringType()),
    **dict.fromkeys(("timestamp_s", "timestamp_ms", "timestamp_ns"), ice.TimestampType()),
    "uinteger": ice.LongType(),
}
_PROMOTIONS = {("int", "long"), ("float", "double")}


def sql_type(field: ice.NestedField) -> str:
    return _JSON if field.doc == _JSON else _sql_name(field.field_type)


def _sql_name(kind: ice.IcebergType) -> str:
    if isinstance(kind, ice.ListType):
        return f"{_sql_name(kind.element_type)}[]"
    if isinstance(kind, ice.MapType):
        return f"MAP({_sql_name(kind.key_type)}, {_sql_name(kind.value_type)})"
    if isinstance(kind, ice.StructType):
        return f"STRUCT({', '.join(f'{quote(each.name)} {sql_type(each)}' for each in kind.fields)})"
    if isinstance(kind, ice.FixedType):
        return "BLOB"
    return _SQL_NAMES.get(kind) or str(kind).upper().replace(" ", "")


def iceberg_field(table: str, name: str, duckdb_type: Any) -> ice.NestedField:
    """A column of that type, which has no id yet."""

    def convert(kind: Any) -> ice.IcebergType:
        if kind.id in _ICEBERG_TYPES:
            return _ICEBERG_TYPES[kind.id]
        if kind.id == "decimal":
            return ice.DecimalType(*(value for _, value in kind.children))
        if kind.id in ("list", "array"):
            return ice.ListType(0, convert(kind.children[0][1]), element_required=False)
        if kind.id == "map":
            key, value = (convert(each) for _, each in kind.children)
            return ice.MapType(0, key, 0, value, value_required=False)
        if kind.id == "struct":
            return ice.StructType(*(ice.NestedField(0, part, convert(each)) for part, each in kind.children))
        raise SetupError(f"{table}.{name}: Iceberg has no type for {kind}. Cast it to text or a number.")

    return ice.NestedField(0, name, convert(duckdb_type), doc=_JSON if str(duckdb_type) == _JSON else None)


def evolve(schema: Schema, wanted: Mapping[str, ice.NestedField], last_id: int) -> Schema:
    """A column keeps its id where Iceberg allows the change of type, and is a new one elsewhere."""
    present, ids = {field.name: field for field in schema.fields}, count(last_id + 1)
    fields = []
    for name, field in wanted.items():
        if name in present and sql_type(present[name]) == sql_type(field):
            fields.append(present[name])
        elif name in present and _promotes(present[name].field_type, field.field_type):
            fields.append(present[name].model_copy(update={"field_type": field.field_type}))
        else:
            fields += assign_fresh_schema_ids(ice.StructType(field), ids.__next__).fields
    return Schema(*fields)


def _promotes(old: ice.IcebergType, new: ice.IcebergType) -> bool:
    if isinstance(old, ice.DecimalType) and isinstance(new, ice.DecimalType):
        return old.scale == new.scale and old.precision <= new.precision
    return (str(old), str(new)) in _PROMOTIONS
