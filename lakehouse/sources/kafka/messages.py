"""Turns one topic's messages into raw batches: a JSON document for each, and where it came from."""

import re
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse.config.project import Table
from lakehouse.config.sources.kafka import KafkaTable
from lakehouse.core.columns import raw
from lakehouse.core.columns.schema import Record
from lakehouse.core.exact_json import decode_members, encode
from lakehouse.sources.cursors import find_name
from lakehouse.sources.kafka import debezium
from lakehouse.sources.kafka.cluster import Fetched
from lakehouse.sources.kafka.registry import NoSchemaError, SchemaRegistryClient, is_framed
from lakehouse.transform.values import present

MOMENT = pa.timestamp("us", "UTC")
_LAST_MILLISECOND = 253_402_300_800_000  # The year 10000.
_INTEGER = re.compile(rb"0|-?[1-9]\d{0,17}")
_CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0e-\x1f]")


class KeySpelling(Record):
    """How a topic's values write the table's key, which a tombstone with a bare key cannot show."""

    fields: dict[str, str] = {}
    """Those that the table's options name in another way."""
    is_quoted: bool = False


class MessageDecoder:
    """Decodes the messages of one read. All its batches have the same columns, so their files can merge."""

    def __init__(
        self, table: Table[KafkaTable], topic: str, registry: SchemaRegistryClient, key_spelling: KeySpelling
    ) -> None:
        self._config, self._topic, self._registry = table.config, topic, registry
        own_names = {new: old for old, new in table.config.rename.items()}
        self._key = [own_names.get(name, name) for name in table.config.key]
        self._key_fields, self._is_key_quoted = dict(key_spelling.fields), key_spelling.is_quoted
        self.decoded = 0
        self.without_schema: list[str] = []

    @property
    def key_spelling(self) -> KeySpelling:
        return KeySpelling(fields=self._key_fields, is_quoted=self._is_key_quoted)

    def batch(self, fetched: Fetched) -> pa.RecordBatch:
        messages, count = fetched.messages, len(fetched.messages)
        values, sent = fetched.values, fetched.milliseconds()
        committed, deleted = sent.copy(), np.zeros(count, bool)
        reasons: dict[int, str] = {}
        if not self._config.envelope and (documents := self._plain_documents(fetched)) is not None:
            is_odd = ~present(documents)
            # The value before a tombstone, in this batch or the next, shows how to write its key.
            is_odd |= np.append(is_odd[1:], bool(self._key))
        else:
            documents, is_odd = pa.nulls(count, pa.string()), np.ones(count, bool)
        texts = []
        for at in np.flatnonzero(is_odd).tolist():
            try:
                text, deleted[at], moment = self._row(values[at], messages[at])
                texts.append(text.decode())
                committed[at] = moment if moment and 0 < moment < _LAST_MILLISECOND else sent[at]
            except (ValueError, RecursionError) as error:
                texts.append("{}")
                deleted[at] = False
                reasons[at] = "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
                if isinstance(error, NoSchemaError):
                    self.without_schema.append(str(error))
        if texts != documents.filter(is_odd).to_pylist():
            documents = pc.replace_with_mask(documents, pa.array(is_odd), pa.array(texts, pa.string()))
        self.decoded += count - len(reasons)
        rows = range(count) if reasons else ()
        partitions = pa.array(fetched.partitions, pa.int64())
        columns = {
            raw.RAW_FILE: pc.binary_join_element_wise(self._topic, partitions.cast(pa.string()), "/"),
            raw.RAW_PARTITION: partitions,
            raw.RAW_LINE: pa.array(fetched.offsets, pa.int64()),
            raw.RAW_SENT: _moments(sent),
            raw.RAW_ERROR: _sparse([reasons.get(at) for at in rows], count, pa.string()),
            raw.RAW_BYTES: _sparse(
                [(values[at] or b"") if at in reasons else None for at in rows], count, pa.binary()
            ),
        }
        if self._config.takes_deletes:
            columns |= {raw.RAW_DELETED: pa.array(deleted), raw.RAW_AS_OF: _moments(committed)}
        batch = raw.document_batch(documents)
        for name, column in columns.items():
            batch = batch.append_column(name, column)
        return batch

    def _plain_documents(self, fetched: Fetched) -> pa.Array | None:
        """The values as they are, if each is a tombstone, or opens an object and has the key's fields."""
        with suppress(pa.ArrowInvalid, msgspec.DecodeError, RecursionError):
            texts = fetched.value_array.cast(pa.string())
            if pc.starts_with(texts, "{").false_count:
                return None
            if self._key and not self._config.transform:
                fields = {f"key{at}": self._key_fields.get(name, name) for at, name in enumerate(self._key)}
                keyed = msgspec.defstruct("Keyed", [(name, msgspec.Raw) for name in fields], rename=fields)
                list(map(msgspec.json.Decoder(keyed).decode, filter(None, fetched.values)))
            return texts
        return None

    def _row(self, value: bytes | None, message: Any) -> tuple[bytes, bool, int | None]:
        """The document, whether it is a deletion, and the time of its commit if the message says."""
        if value is None:
            if not self._config.takes_deletes:
                raise ValueError("it is a tombstone, and the table has no `key` to delete by")
            return encode(self._key_of(message)), True, None
        if not value.strip():
            raise ValueError("it is empty")
        text, avro = self._registry.decode(value) if is_framed(value) else (value, None)
        if self._config.envelope:
            row, is_deleted, at = debezium.change_of(text, avro)
            return row or encode(self._key_of(message)), is_deleted, at
        return (
            self._with_key(text, message) if self._key and not self._config.transform else text,
            False,
            None,
        )

    def _with_key(self, text: bytes, message: Any) -> bytes:
        """A value need not repeat what is in the message's key."""
        try:
            members = decode_members(text)
        except msgspec.DecodeError:
            return text  # Cleaning says what is wrong with it.
        lacking = [name for name in self._key if not self._has_field(name, members)]
        if not lacking or message.key() is None:
            return text
        key = self._key_of(message)
        if not (added := {name: key[name] for name in (find_name(each, key) for each in lacking) if name}):
            return text
        return encode(added)[:-1] + b"," * bool(members) + text.lstrip()[1:]

    def _has_field(self, name: str, members: dict[str, Any]) -> bool:
        found: str | None = self._key_fields.get(name, name)
        if found not in members and (found := find_name(name, members)):
            self._key_fields[name] = found
        if found:
            self._is_key_quoted = bytes(members[found]).startswith(b'"')
        return bool(found or find_name(re.split(r"\.|__", name)[0], members))

    def _key_of(self, message: Any) -> dict[str, Any]:
        """The key's fields: the members of an object, or else the whole of it as the table's one field."""
        if not (data := message.key()):
            raise ValueError("it is a tombstone without a key")
        is_encoded = is_framed(data) and self._registry.is_set
        text, avro = self._registry.decode(data) if is_encoded else (data, None)
        if text.lstrip().startswith(b"{"):
            with suppress(msgspec.DecodeError):
                return decode_members(debezium.key_of(text, avro) if self._config.envelope else text)
        if len(self._key) > 1 or _CONTROL_CHARACTER.search(text):
            raise ValueError("its key is neither an object nor the text of the table's only key field")
        is_number = _INTEGER.fullmatch(text) and not self._is_key_quoted
        is_json = is_encoded or is_number or re.fullmatch(rb'"[^"\\\t-\r]*"', text)
        value: Any = msgspec.Raw(text) if is_json else text.decode()
        for step in reversed(self._key_fields.get(self._key[0], self._key[0]).split(".")):
            value = {step: value}
        return dict(value)


def _moments(milliseconds: Any) -> pa.Array:
    """Null for a message without a time."""
    is_unknown = (milliseconds < 0) | (milliseconds >= _LAST_MILLISECOND)
    return pa.array(np.where(is_unknown, 0, milliseconds) * 1000, MOMENT, mask=is_unknown)


def _sparse(values: list[Any], count: int, held: pa.DataType) -> pa.Array:
    return pa.array(values, held) if values else pa.nulls(count, held)
