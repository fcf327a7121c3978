"""JSON texts to nested Arrow arrays: regular fields by Arrow's parser, and the rest by Python's."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import filterfalse
from typing import Any

import msgspec
import pyarrow as pa

from lakehouse.core import exact_json
from lakehouse.core.columns.limits import MAX_NESTING
from lakehouse.core.streams import CORES
from lakehouse.transform.arrow_json import all_fields, may_round, parse_regular
from lakehouse.transform.python_to_arrow import ArrowBuilder, NonFinite
from lakehouse.transform.shape_rules import ShapeRules
from lakehouse.transform.values import text_bytes

_SAMPLE_ROWS = 200
_SMALL_BATCH_BYTES = 16 * 2**10
_LEAST_BYTES_A_CELL = 2  # Arrow's time follows the cells, empty ones included, and Python's the text.
_TOGETHER = 500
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
        if len(documents) > 1 and documents.nbytes > _SMALL_BATCH_BYTES:
            if not self._shape:
                self._decode_exactly(documents[: min(_SAMPLE_ROWS, len(documents) // 4 + 1)])
            regular = pa.schema(filter(None, self._shape.values()))
            if regular and len(regular) * len(documents) * _LEAST_BYTES_A_CELL < documents.nbytes:
                is_all = len(regular) == len(self._shape)
                if is_all and (rows := self._parse_regular(documents, regular)) is not None:
                    return rows, {}
                if decoded := self._decode_in_two(documents, regular):
                    return decoded
        return self._decode_exactly(documents)

    def _decode_in_two(self, documents: pa.Array, regular: pa.Schema) -> Decoded | None:
        """None unless the halves add up to what decoding whole documents would give."""
        known, others, unsplit = _split(documents, frozenset(regular.names))
        both = text_bytes(known).to_pybytes() + text_bytes(others).to_pybytes()
        if exact_json.has_lost_fields(text_bytes(documents).to_pybytes(), both):
            return None
        if (rows := self._parse_regular(known, regular)) is None:
            return None
        objects, errors = parse_documents(others)
        if errors.keys() != unsplit:
            return None
        members = _members(rows) | _members(self._to_arrow(objects))
        fields, arrays = zip(*(members[name] for name in self._shape if name in members), strict=True)
        return pa.StructArray.from_arrays(arrays, fields=fields), errors

    def _decode_exactly(self, documents: pa.Array) -> Decoded:
        objects, errors = parse_documents(documents)
        return self._to_arrow(objects), errors

    def _to_arrow(self, objects: list[dict[str, object]]) -> pa.StructArray:
        _, rows = ArrowBuilder(self._rules, is_parsed=True).to_arrow("", objects, ())
        for field in rows.type if pa.types.is_struct(rows.type) else ():
            self._shape[field.name] = _unified(self._shape.get(field.name, field), field)
        return rows


def _unified(known: pa.Field | None, seen: pa.Field) -> pa.Field | None:
    """Metadata marks what is beyond Arrow's parser: mixed kinds, JSON, long numbers, dropped fields."""
    if known is None or any(field.metadata for field in all_fields([seen])):
        return None
    try:
        return pa.unify_schemas([pa.schema([known]), pa.schema([seen])], promote_options="permissive")[0]
    except pa.ArrowException:
        return None


def _split(documents: pa.Array, names: frozenset[str]) -> tuple[pa.Array, pa.Array, set[int]]:
    """The documents with only these fields, those with the others, and the rows that could not be split."""
    known, others, unsplit = [], [], set()
    is_known = names.__contains__
    for row, text in enumerate(documents.view(pa.binary()).to_pylist()):
        try:
            fields = exact_json.decode_members(text)
            rest = exact_json.encode({name: fields.pop(name) for name in [*filterfalse(is_known, fields)]})
        except (msgspec.DecodeError, RecursionError):
            fields, rest = {}, text
            unsplit.add(row)
        known.append(exact_json.encode(fields))
        others.append(rest)
    return pa.array(known, pa.string()), pa.array(others, pa.string()), unsplit


def _members(rows: pa.StructArray) -> dict[str, tuple[pa.Field, pa.Array]]:
    return {field.name: (field, array) for field, array in zip(rows.type, rows.flatten(), strict=True)}


def parse_documents(documents: pa.Array) -> tuple[list[dict[str, Any]], Errors]:
    """A document that cannot be read becomes an empty object, with an error."""
    objects: list[dict[str, Any]] = []
    errors: Errors = {}
    documents = documents.fill_null("{}")
    has_long_numbers = may_round(documents)
    for start in range(0, len(documents), _TOGETHER):
        texts = documents[start : start + _TOGETHER].view(pa.binary()).to_pylist()
        if usual := _parse_together(texts, has_long_numbers):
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
        objects = exact_json.decode_objects(
            texts, exact_json.decode_exactly if has_long_numbers else exact_json.decode_plain
        )
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
        return None
    return None if any(map(_is_too_deep, texts, objects)) else objects


def _parse_alone(text: bytes) -> dict[str, Any]:
    if usual := _parse_together([text], has_long_numbers=True):
        return usual[0]
    document = _decode_slowly(text.decode())
    if not isinstance(document, dict):
        raise ValueError("it is not an object")
    if _SURROGATE.search(text):
        json.dumps(document, ensure_ascii=False, default=str).encode()
    if _is_too_deep(text, document):
        raise RecursionError
    return document


def _is_too_deep(text: bytes, document: dict[str, Any]) -> bool:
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
