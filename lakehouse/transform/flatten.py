"""Nested Arrow arrays to flat rows: objects become prefixed fields, and arrays become child tables."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core.columns import types
from lakehouse.core.columns.limits import MAX_ITEMS
from lakehouse.core.columns.raw import Tag, tag_of
from lakehouse.core.columns.schema import ELEMENT, FieldPath, spell_path, step_into
from lakehouse.errors import DataError
from lakehouse.transform.extended_json import WRAPPER_TAGS, from_binary, from_milliseconds
from lakehouse.transform.python_to_arrow import MIXED, to_json
from lakehouse.transform.shape_rules import ShapeRules
from lakehouse.transform.values import Mask, Positions, Values, plain_values, present


@dataclass
class FlatRows:
    """The rows that one batch gives one flat table, before they are typed."""

    path: FieldPath
    top_rows: Positions
    """For each row, the position in the batch of the source row that it is part of."""
    parent: "FlatRows | None" = None
    parent_rows: Positions = field(default_factory=lambda: np.empty(0, np.int64))
    fields: dict[FieldPath, list[Values]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.top_rows)

    def indexes(self) -> Positions:
        """Each row's place in its array."""
        lengths = np.bincount(self.parent_rows)
        return np.arange(len(self)) - np.repeat(np.cumsum(lengths) - lengths, lengths)

    def kept_fields(self, keep: Mask) -> dict[FieldPath, list[Values]]:
        if keep.all():
            return self.fields
        return {path: [values.filter(keep) for values in each] for path, each in self.fields.items()}


def flatten(rows: pa.StructArray, rules: ShapeRules, string_tag: Tag) -> list[FlatRows]:
    """The top-level rows, then each child table after its parent."""
    top = FlatRows((), np.arange(len(rows)))
    flattener = _Flattener(rules, [top])
    if pa.types.is_struct(rows.type):
        flattener.add_members(top, (), rows, string_tag)
    return flattener.tables


@dataclass
class _Flattener:
    rules: ShapeRules
    tables: list[FlatRows]

    def add_members(self, table: FlatRows, path: FieldPath, objects: pa.StructArray, tag: Tag) -> None:
        members = list(zip(objects.type, objects.flatten(), strict=True))
        wrapped = [_holds_a_value(array) for member, array in members if member.name in WRAPPER_TAGS]
        unwraps = bool(path and wrapped) and np.sum(wrapped, axis=0).max(initial=0) <= 1
        for member, array in members:
            if unwraps and member.name in WRAPPER_TAGS and (values := _unwrap(member, array)) is not None:
                table.fields.setdefault(path, []).extend(values)
            elif not self.rules.is_dropped(member_path := step_into(path, member.name)):
                self._add(table, member_path, member, array, tag)

    def _add(self, table: FlatRows, path: FieldPath, field: pa.Field, array: pa.Array, tag: Tag) -> None:
        tag = tag_of(field) or tag
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if isinstance(array.type, pa.JsonType):
            array, tag = array.storage, types.JSON
        if field.metadata == MIXED:
            for member, alternative in zip(array.type, array.flatten(), strict=True):
                self._add(table, path, member, alternative, tag)
        elif not pa.types.is_nested(array.type):
            table.fields.setdefault(path, []).append(plain_values(array, tag))
        elif pa.types.is_map(array.type) or pa.types.is_union(array.type) or self._stays_whole(path, array):
            try:
                whole = to_json(array.to_pylist(maps_as_pydicts="strict"))
            except KeyError:
                raise DataError(
                    f"A map in '{spell_path(path)}' has one key twice. List it under `drop:`."
                ) from None
            table.fields.setdefault(path, []).append(Values(whole, types.JSON))
        elif pa.types.is_struct(array.type):
            self.add_members(table, path, array, tag)
        else:
            self._add_child(table, (*path, ELEMENT), array, tag)

    def _stays_whole(self, path: FieldPath, array: pa.Array) -> bool:
        is_wrapped = pa.types.is_struct(array.type) and all(
            member.name in WRAPPER_TAGS for member in array.type
        )
        return self.rules.is_whole(path) and not is_wrapped

    def _add_child(self, table: FlatRows, path: FieldPath, arrays: pa.Array, tag: Tag) -> None:
        lengths = pc.list_value_length(arrays).fill_null(0).to_numpy()
        self._refuse_too_many(table, path, lengths)
        parent_rows = np.repeat(np.arange(len(table)), lengths)
        child = FlatRows(path, table.top_rows[parent_rows], table, parent_rows)
        self.tables.append(child)
        self._add(child, path, arrays.type.value_field, arrays.flatten(), tag)

    def _refuse_too_many(self, table: FlatRows, path: FieldPath, lengths: Positions) -> None:
        """Counts the items of each source row only where the whole batch has too many."""
        children = self.tables[1:]
        if lengths.sum() + sum(map(len, children)) <= MAX_ITEMS:
            return
        rows = len(self.tables[0])
        items = np.bincount(table.top_rows, lengths, rows)
        items += sum(np.bincount(child.top_rows, minlength=rows) for child in children)
        if items.max() > MAX_ITEMS:
            raise DataError(
                f"One row has more than {MAX_ITEMS:,} items in its arrays. List `{spell_path(path[:-1])}` "
                "under `json:` or `drop:`, or have the source split the row."
            )


def _holds_a_value(array: pa.Array) -> Mask:
    """An object that a row lacks may be there with all its members null."""
    if pa.types.is_struct(array.type) and array.type.num_fields:
        return np.logical_or.reduce([_holds_a_value(each) for each in array.flatten()])
    return present(array)


def _unwrap(wrapper: pa.Field, array: pa.Array) -> list[Values] | None:
    """None where the content is not what that wrapper holds, so that it is flattened like any object."""
    if wrapper.name == "$binary":
        return from_binary(array)
    if wrapper.metadata == MIXED:
        members = zip(array.type, array.flatten(), strict=True)
        parts = [_unwrap(member.with_name(wrapper.name), each) for member, each in members]
        return None if None in parts else [values for part in parts for values in part or ()]
    if wrapper.name == "$date" and pa.types.is_struct(array.type) and array.type.names == ["$numberLong"]:
        (array,) = array.flatten()
        return (
            None if pa.types.is_nested(array.type) else [from_milliseconds(plain_values(array, types.TEXT))]
        )
    if pa.types.is_nested(array.type):
        return None
    values = plain_values(array, WRAPPER_TAGS[wrapper.name])
    return [from_milliseconds(values) if wrapper.name == "$date" and values.tag == types.BIGINT else values]
