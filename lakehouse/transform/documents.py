"""JSON texts to nested Arrow arrays: regular fields by Arrow's parser, and the rest by Python's."""

import json
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.core import exact_json
from lakehouse.core.columns.limits import MAX_NESTING, MAX_OBJECTS
from lakehouse.core.columns.schema import step_into
from lakehouse.core.streams import CORES
from lakehouse.errors import DataError
from lakehouse.transform.arrow_json import all_fields, may_round, parse_regular
from lakehouse.transform.json_fields import TOGETHER, FieldText, split_by_field
from lakehouse.transform.python_to_arrow import ArrowBuilder, NonFinite, spread, struct_of
from lakehouse.transform.shape_rules import ShapeRules
from lakehouse.transform.values import text_offsets

_SAMPLE_ROWS = 200
_SMALL_BATCH_BYTES = 16 * 2**10
_LEAST_BYTES_A_CELL = 2  # Arrow's time follows the cells, empty ones included, and Python's the text.
_LARGE_FIELD_BYTES = 64 * 2**10  # For less, setting up Arrow's parser costs more than it saves.
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_decode_slowly = exact_json.slow_decoder(parse_float=exact_json.exact_float, parse_constant=NonFinite)

Errors = dict[int, str]
"""Why rows could not be read, by position in the batch."""
Decoded = tuple[pa.StructArray, Errors]


class DocumentDecoder:
    """Learns the documents' schema with Python's parser, then uses Arrow's for those that keep to it."""

    def __init__(self, rules: ShapeRules, *, from_doubles: bool = False) -> None:
        threads = ThreadPoolExecutor(CORES, "json")  # They start when needed, and end with the decoder.
        self._parse_regular = partial(parse_regular, threads=threads, from_doubles=from_doubles)
        self._rules = rules
        self._shape: dict[str, pa.Field | None] = {}
        """The top-level fields in the order they were met. None marks one that is beyond Arrow's parser."""

    def decode(self, documents: pa.Array) -> Decoded:
        documents = documents.fill_null("{}")
        _refuse_too_many_objects(documents)
        if len(documents) > 1 and documents.nbytes > _SMALL_BATCH_BYTES:
            if not self._shape:
                self._decode_exactly(documents[: min(_SAMPLE_ROWS, len(documents) // 4 + 1)])
            is_dense = 0 < len(self._shape) * len(documents) * _LEAST_BYTES_A_CELL < documents.nbytes
            shape = pa.schema(self._shape.values()) if is_dense and all(self._shape.values()) else None
            if shape and (rows := self._parse_regular(documents, shape)) is not None:
                return rows, {}
            if decoded := self._decode_by_field(documents):
                return decoded
        return self._decode_exactly(documents)

    def _decode_by_field(self, documents: pa.Array) -> Decoded | None:
        """None unless the fields add up to what decoding whole documents would give."""
        if not (split := split_by_field(documents)):
            return None
        fields, unsplit = split
        _, errors = parse_documents(documents.take(pa.array(unsplit, pa.int64())))
        if len(errors) < len(unsplit):
            return None
        builder, members = ArrowBuilder(self._rules, is_parsed=True), []
        has_long_numbers = may_round(documents)
        for name, text in fields.items():
            if not (member := self._parse_regular_field(name, text)):
                if (values := _parse_field(text, has_long_numbers)) is None:
                    return None
                if self._rules.is_dropped(path := step_into((), name)):
                    continue
                member = builder.to_arrow(name, values, path)
                self._learn([member[0]])
            members.append(spread(member, text.rows, len(documents)))
        return struct_of(members, len(documents)), {unsplit[at]: error for at, error in errors.items()}

    def _parse_regular_field(self, name: str, text: FieldText) -> tuple[pa.Field, pa.Array] | None:
        if not (known := self._shape.get(name)) or text.values.nbytes < _LARGE_FIELD_BYTES:
            return None
        rows = self._parse_regular(text.as_documents(), pa.schema([known.with_name("")]))
        return None if rows is None else (known, rows.field(0))

    def _decode_exactly(self, documents: pa.Array) -> Decoded:
        objects, errors = parse_documents(documents)
        _, rows = ArrowBuilder(self._rules, is_parsed=True).to_arrow("", objects, ())
        self._learn(rows.type if pa.types.is_struct(rows.type) else ())
        return rows, errors

    def _learn(self, fields: Iterable[pa.Field]) -> None:
        for field in fields:
            self._shape[field.name] = _unified(self._shape.get(field.name, field), field)


def _refuse_too_many_objects(documents: pa.Array) -> None:
    """Before they are parsed, since each takes 300 bytes in Python, however short its text."""
    for row in np.flatnonzero(np.diff(text_offsets(documents)) > 2 * MAX_OBJECTS).tolist():
        text = documents[row : row + 1]
        if pc.count_substring(text, "{")[0].as_py() > MAX_OBJECTS:
            without_strings = pc.replace_substring_regex(text, r'"(?:[^"\\]|\\.)*"', "")
            if pc.count_substring(without_strings, "{")[0].as_py() > MAX_OBJECTS:
                raise DataError(
                    f"One document has more than {MAX_OBJECTS:,} objects. If an array in it holds the rows, "
                    "give its path as `records`. Otherwise have the source split the document."
                )


def _unified(known: pa.Field | None, seen: pa.Field) -> pa.Field | None:
    """Metadata marks what is beyond Arrow's parser: mixed kinds, JSON, long numbers, dropped fields."""
    if known is None or any(field.metadata for field in all_fields([seen])):
        return None
    if known == seen:
        return known
    try:
        return pa.unify_schemas([pa.schema([known]), pa.schema([seen])], promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def _parse_field(text: FieldText, has_long_numbers: bool) -> list[Any] | None:
    """None unless the fast parser is right about every value."""
    if not (parsed := _parse_together([text.as_one_document()], has_long_numbers)):
        return None
    values: list[Any] = parsed[0][""]
    for at in np.flatnonzero(np.diff(text_offsets(text.values)) >= 2 * MAX_NESTING).tolist():
        if isinstance(values[at], dict | list) and _is_too_deep(
            b"[%b]" % text.values[at].as_buffer(), [values[at]]
        ):
            return None
    return values


def parse_documents(documents: pa.Array) -> tuple[list[dict[str, Any]], Errors]:
    """A document that cannot be read becomes an empty object, with an error."""
    objects: list[dict[str, Any]] = []
    errors: Errors = {}
    documents = documents.fill_null("{}")
    has_long_numbers = may_round(documents)
    for start in range(0, len(documents), TOGETHER):
        texts = documents[start : start + TOGETHER].view(pa.binary()).to_pylist()
        if (usual := _parse_together(texts, has_long_numbers)) and not any(map(_is_too_deep, texts, usual)):
            objects += usual
            continue
        for row, text in enumerate(texts, start):
            try:
                objects.append(_parse_alone(text))
            except (ValueError, ArithmeticError, RecursionError) as error:
                objects.append({})
                errors[row] = _explain(error)
    return objects, errors


def _parse_together(texts: list[bytes], has_long_numbers: bool) -> list[dict[str, Any]] | None:
    """None unless the fast parser is right about every one."""
    try:
        return exact_json.decode_objects(
            texts, exact_json.decode_exactly if has_long_numbers else exact_json.decode_plain
        )
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
        return None


def _parse_alone(text: bytes) -> dict[str, Any]:
    usual = _parse_together([text], has_long_numbers=True)
    document = usual[0] if usual else _decode_slowly(text.decode())
    if not isinstance(document, dict):
        raise ValueError("it is not an object")
    if not usual and _SURROGATE.search(text):
        json.dumps(document, ensure_ascii=False, default=str).encode()
    if _is_too_deep(text, document):
        raise RecursionError
    return document


def _is_too_deep(text: bytes, document: Any) -> bool:
    if len(text) <= 2 * MAX_NESTING or text.count(b"{") + text.count(b"[") <= MAX_NESTING:
        return False
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        members = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        level = [value for value in members if isinstance(value, dict | list)]
    return bool(level)


def _explain(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return f"nested more than {MAX_NESTING} levels deep"
    if "integer string conversion" in str(error):
        return "a whole number has more than 4,300 digits"
    if isinstance(error, UnicodeError):
        return "not valid JSON: a string holds half of a surrogate pair"
    if isinstance(error, json.JSONDecodeError):
        return f"not valid JSON: {error.msg} at character {error.pos + 1}"
    return f"not a usable JSON document: {error}"
