"""Turns the server's batches of BSON into Extended JSON."""

import struct
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import bson
import orjson
from bson import json_util
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.errors import BSONError

from lakehouse.sources.extended_json import OPTIONS, broken_fields, dumps_exactly, wrap_binary

CODEC: CodecOptions[dict[str, Any]] = CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_AUTO)
LENIENT_CODEC = CODEC.with_options(unicode_decode_error_handler="surrogateescape")

# A few dozen documents at a time stay in the processor's cache, and die before the garbage collector
# looks at them. That is twice as fast as decoding a whole batch.
_CHUNK_BYTES = 16 * 2**10
_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
_length_at = struct.Struct("<i").unpack_from


class JsonDocuments(NamedTuple):
    """A batch of documents, written end to end."""

    text: bytearray
    lengths: list[int]
    ids: bytes
    unreadable: dict[int, tuple[str, bytes]]
    """What is wrong with a document, and its BSON, by position."""


def ids_in(converted: bytes) -> list[Any]:
    ids: list[Any] = bson.decode(converted, LENIENT_CODEC)["ids"]
    return ids


def as_json(data: bytes) -> JsonDocuments:
    joined = bytearray()
    lengths: list[int] = []
    ids: list[Any] = []
    unreadable: dict[int, tuple[str, bytes]] = {}
    for chunk in split(data, _CHUNK_BYTES):
        try:
            documents, texts = _decode_chunk(chunk)
        except (BSONError, TypeError):
            documents, texts = [], []
            for one in split(chunk):
                document, text, problem = _salvage(one)
                if problem:
                    unreadable[len(ids) + len(texts)] = problem, one
                    document = {"_id": to_json(document.get("_id"))}  # As it is, BSON might refuse it.
                documents.append(document)
                texts.append(text)
        joined += b"".join(texts)
        lengths += map(len, texts)
        ids += [document.get("_id") for document in documents]
    return JsonDocuments(joined, lengths, bson.encode({"ids": ids}), unreadable)


def _decode_chunk(data: bytes) -> tuple[list[dict[str, Any]], list[bytes]]:
    documents = bson.decode_all(data, CODEC)
    texts = [orjson.dumps(document, _wrap, OPTIONS) for document in documents]
    if b"null" in b"".join(texts) and _may_hold_non_finite(data):
        texts = [
            dumps_exactly(document, _wrap) if b"null" in text else text
            for document, text in zip(documents, texts, strict=True)
        ]
    return documents, texts


def split(data: bytes, at_least: int = 1) -> Iterator[bytes]:
    """Cuts between documents."""
    start, end, size = 0, 0, len(data)
    while start < size:
        enough = min(start + at_least, size)
        while end < enough:
            end += _length_at(data, end)[0]
        yield data[start:end]
        start = end


def _may_hold_non_finite(data: bytes) -> bool:
    """Looks for the type byte of a double, a name, and eight bytes whose exponent is all ones."""
    import numpy as np

    octets = np.frombuffer(data, np.uint8)
    name_ends = np.flatnonzero(octets[8:] & 0x7F == 0x7F)
    name_ends = name_ends[(octets[name_ends + 7] >= 0xF0) & (octets[name_ends] == 0)]
    return any(b"\x01" in data[data.rfind(b"\0", 0, end) + 1 : end] for end in name_ends.tolist())


def _salvage(data: bytes) -> tuple[dict[str, Any], bytes, str | None]:
    """One document, whatever of it can be written, and what is wrong with it."""
    try:
        document = bson.decode(data, LENIENT_CODEC)
        text = dumps_exactly(document, _wrap)
    except (BSONError, TypeError, UnicodeError) as error:
        return {}, b"{}", f"the document is not valid BSON: {error}"
    if fields := ", ".join(broken_fields(document)):
        return document, text, f"{fields} of _id {to_json(document.get('_id'))} is not valid UTF-8"
    return document, text, None


def to_json(value: Any) -> str:
    return dumps_exactly(value, _wrap).decode()


def _wrap(value: Any) -> Any:
    kind = type(value)
    if kind is bson.ObjectId:
        return {"$oid": value.binary.hex()}
    if kind is datetime:
        if value >= _EPOCH:
            text = orjson.dumps(value).decode()  # Several times faster than `isoformat`.
            return {"$date": f"{text[1:24]}Z" if len(text) > 24 else f"{text[1:20]}.000Z"}
        return {"$date": {"$numberLong": str((value - _EPOCH) // _MILLISECOND)}}
    if kind is bson.Int64:
        return int(value)
    if kind is bson.Decimal128:
        return {"$numberDecimal": str(value)}
    if isinstance(value, bytes):
        return wrap_binary(value, getattr(value, "subtype", 0))
    if kind is bson.DBRef:
        return dict(value.as_doc())
    if kind is bson.SON:
        return dict(value)
    return json_util.default(value, json_util.CANONICAL_JSON_OPTIONS)
