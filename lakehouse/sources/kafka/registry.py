"""Decodes messages in a schema registry's format: a zero byte, a schema's id in four, then the record."""

import io
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from lakehouse.config.project import Source
from lakehouse.config.sources.kafka import KafkaSource
from lakehouse.core.http import HttpClient, Request, basic_auth
from lakehouse.errors import SetupError
from lakehouse.sources.python.batches import to_json

try:
    import fastavro
except ImportError:
    raise SetupError("Avro needs a decoder. Install it with: pip install 'lakehouse[kafka]'") from None

_HEADER_BYTES = 5
_NO_SUCH_SCHEMA = 40403


class NoSchemaError(ValueError):
    """The message may well be sound, and the source's options wrong."""


@dataclass(frozen=True)
class Schema:
    to_json: Callable[[bytes], bytes]
    avro: Any = None


def is_framed(data: bytes) -> bool:
    return len(data) >= _HEADER_BYTES and not data[0]


class SchemaRegistryClient:
    """Asks once for each schema."""

    def __init__(self, source: Source[KafkaSource]) -> None:
        self._source = source
        self._schemas: dict[bytes, Schema | str] = {}
        self.is_set = source.config.schema_registry is not None

    def decode(self, data: bytes) -> tuple[bytes, Any]:
        """The record as JSON, and its Avro schema if it has one. Raises `ValueError` for a bad message."""
        header = data[:_HEADER_BYTES]
        if header not in self._schemas:
            self._schemas[header] = self._look_up(int.from_bytes(header))
        if isinstance(schema := self._schemas[header], str):
            raise NoSchemaError(schema)
        return schema.to_json(data[_HEADER_BYTES:]), schema.avro

    def _look_up(self, number: int) -> Schema | str:
        """The schema, or why there is none."""
        if not self.is_set:
            return "it looks like Avro, and the source has no `schema_registry`"
        if (found := self._get(f"schemas/ids/{number}")) is None:
            return f"the `schema_registry` has no schema {number}"
        if (kind := found.get("schemaType", "AVRO")) != "AVRO":
            return (
                Schema(bytes) if kind == "JSON" else f"its schema is {kind}, and only Avro and JSON are read"
            )
        try:
            parsed = self._parse(found, {})
        except (ValueError, fastavro.schema.SchemaParseException) as error:
            raise SetupError(f"The registry's schema {number} is not usable: {error}") from None
        return Schema(lambda body: _avro_to_json(body, parsed), json.loads(found["schema"]))

    def _parse(self, found: dict[str, Any], named: dict[str, Any]) -> Any:
        for each in found.get("references") or ():
            if each["name"] not in named:
                path = f"subjects/{quote(each['subject'], safe='')}/versions/{each['version']}"
                self._parse(self._get(path) or {"schema": ""}, named)
        return fastavro.parse_schema(json.loads(found["schema"]), named, _ignore_default_error=True)

    def _get(self, path: str) -> dict[str, Any] | None:
        config = self._source.config
        assert config.schema_registry
        parts = urlsplit(config.schema_registry.resolve())
        url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        login = basic_auth(unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        authority = str(self._source.project.path(config.ca_bundle)) if config.ca_bundle else None
        client = _Client(url, config.timeout.total_seconds(), 2, ca_bundle=authority, max_response_mb=16)
        client.login = login
        try:
            response = client.fetch(Request("GET", f"{url}/{path}"))
        finally:
            client.close()
        try:
            reply = dict(json.loads(response.content))
        except (ValueError, TypeError):
            reply = {}
        if reply.get("error_code") == _NO_SUCH_SCHEMA:
            return None
        if not (response.http.ok and "schema" in reply):
            raise SetupError(f"The `schema_registry` gave no schema. {response}")
        return reply


class _Client(HttpClient):
    login: str | None = None

    def exchange(self, request: Request) -> Any:
        is_trusted = self.login and self.is_home(request.url)
        return super().exchange(
            request.adding({}, {"Authorization": str(self.login)}) if is_trusted else request
        )


def _avro_to_json(body: bytes, schema: Any) -> bytes:
    stream = io.BytesIO(body)
    try:
        record = fastavro.schemaless_reader(stream, schema)
    except Exception as error:  # Bytes that are not the schema's lead to errors of any kind.
        raise ValueError(f"it does not fit its Avro schema: {type(error).__name__}") from None
    if stream.tell() < len(body):
        raise ValueError("it is longer than its Avro schema says")
    text, problem = to_json(record)
    if problem:
        raise ValueError(problem)
    return text
