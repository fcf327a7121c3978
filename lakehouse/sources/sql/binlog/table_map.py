"""A table's columns as they were when a row was logged. So each value finds its column after an `alter`."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from lakehouse.sources.sql.binlog.events import Fields

BINARY_COLLATION = 63
INTEGERS = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}

# Each type's name, and how many bytes of the table map describe it.
_TYPES = {
    1: ("tinyint", 0),
    2: ("smallint", 0),
    9: ("mediumint", 0),
    3: ("int", 0),
    8: ("bigint", 0),
    4: ("float", 1),
    5: ("double", 1),
    246: ("decimal", 2),
    16: ("bit", 2),
    13: ("year", 0),
    10: ("date", 0),
    17: ("timestamp", 1),
    18: ("datetime", 1),
    19: ("time", 1),
    15: ("varchar", 2),
    254: ("char", 2),
    252: ("text", 1),
    245: ("json", 1),
    255: ("geometry", 1),
    242: ("vector", 1),
}
_FIXED_BYTES = {**INTEGERS, "float": 4, "double": 8, "year": 1, "date": 3}
_WHOLE_SECONDS_BYTES = {"timestamp": 4, "datetime": 5, "time": 3}
_BINARY_TYPES = {"char": "binary", "varchar": "varbinary", "text": "blob"}
_SIGNS, _CHARSETS, _NAMES, _SET_LABELS, _ENUM_LABELS, _LABEL_CHARSETS = 1, 2, 4, 5, 6, 10


@dataclass
class LoggedColumn:
    """A column, and how its values are stored."""

    type: str
    name: str = ""
    size: int = 0
    """The bytes of a value; or for one of varying size, the most."""
    prefix: int = 0
    """The bytes that give the size of a value, where that varies."""
    precision: int = 0
    scale: int = 0
    """Digits after the point, of a decimal or of seconds."""
    is_unsigned: bool = False
    collation: int = BINARY_COLLATION
    labels: list[bytes] = field(default_factory=list)

    @property
    def type_name(self) -> str:
        if self.type == "decimal":
            return f"decimal({self.precision},{self.scale})"
        if self.collation == BINARY_COLLATION and self.type in _BINARY_TYPES:
            return _BINARY_TYPES[self.type]
        return self.type + " unsigned" * self.is_unsigned


def table_named(body: bytes) -> tuple[str, str]:
    """The database and table of a table map event."""
    return _table(Fields(body, 8))


def columns_in(body: bytes) -> list[LoggedColumn] | None:
    """None if the event does not name them, or has a type from before MySQL 5.6."""
    fields = Fields(body, 8)
    _table(fields)
    codes, sizes = fields.string(), Fields(fields.string())
    fields.take((len(codes) + 7) // 8)
    described = {}
    while fields:
        kind = fields.number()
        described[kind] = Fields(fields.string())
    if _NAMES not in described or not set(codes) <= set(_TYPES):
        return None
    columns = [_column(name, sizes.take(size)) for name, size in map(_TYPES.__getitem__, codes)]

    def of_type(*names: str) -> list[LoggedColumn]:
        return [each for each in columns if each.type in names]

    for column in columns:
        column.name = described[_NAMES].string().decode()
    for index, column in enumerate(of_type(*INTEGERS, "float", "double", "decimal", "year")):
        column.is_unsigned = bool(described[_SIGNS].data[index // 8] & 0x80 >> index % 8)
    for kind, texts in (
        (_CHARSETS, of_type(*_BINARY_TYPES, "vector")),
        (_LABEL_CHARSETS, of_type("enum", "set")),
    ):
        for column, collation in zip(texts, _collations(described, kind, len(texts)), strict=True):
            column.collation = collation
    for column in of_type("enum", "set"):
        labels = described[_ENUM_LABELS if column.type == "enum" else _SET_LABELS]
        column.labels = [labels.string() for _ in range(labels.number())]
    return columns


def digit_groups(precision: int, scale: int) -> Iterator[tuple[int, int]]:
    """The digits and bytes of each group in which a decimal is stored."""
    whole = precision - scale
    for digits in filter(None, (whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9)):
        yield digits, min((digits + 1) // 2, 4)


def _table(fields: Fields) -> tuple[str, str]:
    database, _, table, _ = fields.string(), fields.take(1), fields.string(), fields.take(1)
    return database.decode(), table.decode()


def _column(name: str, sizes: bytes) -> LoggedColumn:
    if name in _FIXED_BYTES:
        return LoggedColumn(name, size=_FIXED_BYTES[name])
    if name in _WHOLE_SECONDS_BYTES:
        return LoggedColumn(name, size=_WHOLE_SECONDS_BYTES[name] + (sizes[0] + 1) // 2, scale=sizes[0])
    match name, *sizes:
        case "decimal", int(precision), int(scale):
            size = sum(size for _, size in digit_groups(precision, scale))
            return LoggedColumn(name, size=size, precision=precision, scale=scale)
        case "bit", int(bits), int(size):
            return LoggedColumn(name, size=size + (bits > 0))
        case "char", 247 | 248 as code, int(size):
            return LoggedColumn("enum" if code == 247 else "set", size=size)
        case "char", int(code), int(size):  # The size's two high bits are in the type's code, inverted.
            size |= (~code & 0x30) << 4
        case "varchar", int(low), int(high):
            size = low | high << 8
        case _:
            return LoggedColumn(name, prefix=sizes[0])
    return LoggedColumn(name, size=size, prefix=1 + (size > 255))


def _collations(described: dict[int, Fields], kind: int, count: int) -> list[int]:
    """They come as the commonest with its exceptions, or under the next `kind` as a plain list."""
    if kind not in described:
        return [described[kind + 1].number() for _ in range(count)]
    fields = described[kind]
    collations = [fields.number()] * count
    while fields:
        index = fields.number()
        collations[index] = fields.number()
    return collations
