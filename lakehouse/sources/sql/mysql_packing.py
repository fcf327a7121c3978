"""Has MySQL send a row's short values as one, for Arrow to take apart.

The driver is written in Python, and takes longer over each value than the rest of a run does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from sqlalchemy.dialects.mysql import CHAR

from lakehouse.errors import DataError
from lakehouse.sources.sql.columns import Fetched, Rows, SourceColumn, transposed

Expression = sa.ColumnElement[Any]

# UTF-8 uses neither byte.
_SEPARATOR, _NULL = b"\xff", b"\xfe"
# A table's values of these types take 64 KB at most, far below the server's limit on a computed string.
_SHORT_TYPES = {
    *("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit", "decimal", "float", "double"),
    *("date", "time", "datetime", "timestamp", "char", "varchar", "enum"),
}


class Packing:
    """The select list that joins a row's short values, and the function that splits them again."""

    def __init__(self, columns: Sequence[SourceColumn]) -> None:
        self._packed = [each for each in columns if _is_short(each)]
        self._apart = [each for each in columns if not _is_short(each)]
        self._order = [each.name for each in columns]

    def selected(self, value_of: Callable[[SourceColumn], Expression]) -> list[Expression]:
        texts = [sa.cast(value_of(each), CHAR(charset="utf8mb4")) for each in self._packed]
        values = [sa.func.ifnull(sa.cast(text, sa.LargeBinary), _literal(_NULL)) for text in texts]
        packed = [sa.func.concat_ws(_literal(_SEPARATOR), *values)] if values else []
        return [*map(value_of, self._apart), *packed]

    def transposed(self, rows: Rows, _: int) -> list[Fetched]:
        columns = transposed(rows, len(self._apart) + bool(self._packed))
        if self._packed:
            columns += _unpacked(columns.pop(), len(self._packed))
        by_name = {each.name: held for each, held in zip(self._apart + self._packed, columns, strict=True)}
        return [by_name[name] for name in self._order]


def _is_short(column: SourceColumn) -> bool:
    """A column that `types:` maps keeps the driver's format for its values."""
    return column.base_type.partition(" ")[0] in _SHORT_TYPES and not column.as_text


def _literal(data: bytes) -> Expression:
    return sa.literal_column(f"x'{data.hex()}'")


def _unpacked(rows: Fetched, width: int) -> list[Fetched]:
    split = pc.split_pattern(pa.array(rows, pa.binary()), _SEPARATOR)
    if pc.equal(pc.list_value_length(split), width).true_count != len(rows):
        raise DataError("A row has text that is not in its column's character set, or is too long to send.")
    values = split.flatten()
    return [as_text(values.take(np.arange(first, len(values), width))) for first in range(width)]


def as_text(values: pa.Array) -> Fetched:
    if (is_null := pc.equal(values, _NULL)).true_count:
        values = pc.if_else(is_null, None, values)
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        return [
            None if each is None else each.decode(errors="surrogateescape") for each in values.to_pylist()
        ]
