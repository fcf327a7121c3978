"""The Iceberg catalogs, each with the best commit that it has."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pyiceberg import exceptions as errors
from pyiceberg.catalog import MetastoreCatalog, load_catalog
from pyiceberg.io import FileIO
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.serializers import FromInputFile, ToOutputFile
from pyiceberg.table import CommitTableRequest, Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.update import TableUpdate, update_table_metadata

from lakehouse.config.project import Project
from lakehouse.config.warehouse import IcebergConfig
from lakehouse.destinations.iceberg.storage import (
    delete_files,
    listing,
    local_path,
    make_durable,
    missing_file,
    new_stem,
    shared_io,
)
from lakehouse.errors import ConflictError, LakehouseError, SetupError, TransientError
from lakehouse.lake.lake import Lake

Name = tuple[str, str]
"""A table's namespace and its own name."""

_LOST_RACE = (errors.CommitFailedException, errors.TableAlreadyExistsError)
_REFUSED = (errors.UnauthorizedError, errors.ForbiddenError, errors.OAuthError, errors.BadRequestError)
_MISUSED = (ValueError, ImportError, NotImplementedError, PermissionError, errors.NotInstalledError)
_NO_ACCESS = re.compile(
    r"authentication failed|permission denied|access_?denied|does not exist|credentials", re.I
)
_MOVE = """
    UPDATE iceberg_tables SET metadata_location = :new, previous_metadata_location = :old
    WHERE (catalog_name, table_namespace, table_name, metadata_location) = (:catalog, :namespace, :name, :old)
"""
_ADD = """
    INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
    VALUES (:catalog, :namespace, :name, :new) ON CONFLICT DO NOTHING
"""


def name_of(request: CommitTableRequest) -> Name:
    return request.identifier.namespace.root[0], request.identifier.name


def updated(
    metadata: TableMetadata | None, updates: Sequence[TableUpdate], location: str | None
) -> TableMetadata:
    """What a commit makes of a table's metadata, which is None for a new table."""
    base = metadata or MetastoreCatalog._empty_table_metadata()
    return update_table_metadata(base, tuple(updates), metadata is None, location)


@contextmanager
def catalog_errors() -> Iterator[None]:
    """Each catalog has its own client, with its own errors. What is not known to last may pass."""
    try:
        yield
    except LakehouseError:
        raise
    except FileNotFoundError as error:
        raise missing_file(error) from error
    except _LOST_RACE as error:
        raise ConflictError(f"Another run changed an Iceberg table first. {error}") from error
    except Exception as error:
        cause = getattr(error, "orig", error)  # SQLAlchemy's own text has the whole statement.
        is_lasting = isinstance(error, _REFUSED + _MISUSED) or _NO_ACCESS.search(str(cause))
        raise (SetupError if is_lasting else TransientError)(f"The Iceberg catalog: {cause}") from error


class Catalog:
    """A catalog that commits one table at a time, as Hive and Glue do. It connects when used."""

    exists = True
    is_atomic = False
    """Whether `commit` takes several tables."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        self._properties = dict(properties)

    @cached_property
    def _client(self) -> Any:
        properties = dict(self._properties)
        return load_catalog(properties.pop("name", "lakehouse"), **properties)

    def close(self) -> None:
        """Releases connections. The catalog may be used again."""

    @catalog_errors()
    def namespaces(self) -> list[str]:
        return [each[0] for each in self._client.list_namespaces()] if self.exists else []

    @catalog_errors()
    def tables(self, namespace: str) -> list[Name]:
        return [(namespace, each[-1]) for each in self._client.list_tables((namespace,))]

    @catalog_errors()
    def load(self, names: Collection[Name]) -> dict[Name, Table]:
        """Leaves out those that do not exist."""
        found = {}
        for name in names:
            try:
                found[name] = self._client.load_table(name)
            except (errors.NoSuchTableError, errors.NoSuchNamespaceError):
                continue
            except (errors.NoSuchIcebergTableError, errors.NoSuchPropertyException) as error:
                raise SetupError(
                    f"{'.'.join(name)} is in the catalog, and is no Iceberg table. Rename or drop it, "
                    "or give the source's file another name."
                ) from error
            found[name].io = shared_io(found[name].io.properties)
        return found

    def load_together(self, names: Collection[Name]) -> dict[Name, Table]:
        """As they all were at one moment, unless they never stand still."""
        found = self.load(names)
        for _ in range(3 * (len(names) > 1)):
            before, found = found, self.load(names)
            if [x.metadata_location for x in before.values()] == [
                x.metadata_location for x in found.values()
            ]:
                break
        return found

    @catalog_errors()
    def create_namespace(self, namespace: str) -> None:
        if namespace not in self.namespaces():
            try:
                self._client.create_namespace((namespace,))
            except Exception:
                if namespace not in self.namespaces():  # Or else another run has just made it.
                    raise

    @catalog_errors()
    def drop_namespace(self, namespace: str) -> None:
        with suppress(errors.NoSuchNamespaceError, errors.NamespaceNotEmptyError):
            self._client.drop_namespace((namespace,))

    @catalog_errors()
    def stage(
        self, name: Name, schema: Schema, spec: PartitionSpec, properties: Mapping[str, str]
    ) -> tuple[Table, tuple[TableUpdate, ...]]:
        """A table that is not in the catalog yet, and the updates that will create it."""
        self.create_namespace(name[0])
        creation = self._client.create_table_transaction(
            name, schema, self._location(name), spec, properties=dict(properties)
        )
        creation._table.io = shared_io(creation._table.io.properties)
        return creation._table, creation._updates

    def _location(self, name: Name) -> str | None:
        """Hive would choose a folder by its own settings, which this machine may not reach."""
        return "/".join((self._properties["warehouse"].rstrip("/"), *name))

    @catalog_errors()
    def commit(self, requests: Sequence[CommitTableRequest], bases: Mapping[Name, Table]) -> None:
        [request] = requests
        table = Table(name_of(request), None, "", None, self._client)
        self._client.commit_table(table, request.requirements, request.updates)

    @catalog_errors()
    def drop(self, name: Name) -> None:
        with suppress(errors.NoSuchTableError):
            self._client.drop_table(name)


class RestCatalog(Catalog):
    """Commits several tables at once if the server says that it can."""

    _TRANSACTION = "transactions/commit"

    @property
    def is_atomic(self) -> bool:  # type: ignore[override]
        with catalog_errors():
            return any(each.path.endswith(self._TRANSACTION) for each in self._client._supported_endpoints)

    def _location(self, name: Name) -> None:
        """The server chooses."""

    @catalog_errors()
    def commit(self, requests: Sequence[CommitTableRequest], bases: Mapping[Name, Table]) -> None:
        from pyiceberg.catalog.rest.response import _handle_non_200_response
        from requests import HTTPError

        if len(requests) == 1:
            super().commit(requests, bases)
            return
        body = json.dumps({"table-changes": [json.loads(each.model_dump_json()) for each in requests]})
        try:
            self._client._session.post(self._client.url(self._TRANSACTION), data=body).raise_for_status()
        except HTTPError as error:
            _handle_non_200_response(error, {409: errors.CommitFailedException})


class SqlCatalog(Catalog):
    """SQLite or Postgres. One statement reads, and one transaction moves, the pointers of many tables."""

    is_atomic = True

    def __init__(self, properties: Mapping[str, Any], file: Path | None) -> None:
        super().__init__(properties)
        self._file = file
        self._io = shared_io(properties)
        self._loaded: dict[Name, Table] = {}

    @property
    def exists(self) -> bool:  # type: ignore[override]
        return self._file is None or self._file.exists()

    @cached_property
    def _client(self) -> Any:
        from sqlalchemy import URL
        from sqlalchemy.exc import DBAPIError

        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._properties["uri"] = URL.create("sqlite", database=str(self._file), query={"timeout": "60"})
        for _ in range(2):  # Another run may be creating the catalog's two tables too.
            with suppress(DBAPIError):
                return super()._client
        return super()._client

    def close(self) -> None:
        if "_client" in vars(self):
            self._client.engine.dispose()

    @catalog_errors()
    def load(self, names: Collection[Name]) -> dict[Name, Table]:
        if not (self.exists and names):
            return {}
        from sqlalchemy import bindparam, text

        query = text(
            "SELECT table_namespace, table_name, metadata_location FROM iceberg_tables "
            "WHERE catalog_name = :catalog AND table_name IN :names"
        ).bindparams(
            bindparam("names", [name for _, name in names], expanding=True), catalog=self._client.name
        )
        with self._client.engine.connect() as connection:
            locations = {(namespace, name): at for namespace, name, at in connection.execute(query)}
        return {name: self._table(name, locations[name]) for name in names if name in locations}

    load_together = load

    def _table(self, name: Name, location: str, metadata: TableMetadata | None = None) -> Table:
        if name not in self._loaded or self._loaded[name].metadata_location != location:
            self._refuse_moved(location)
            try:
                metadata = metadata or FromInputFile.table_metadata(self._io.new_input(location))
            except FileNotFoundError:
                remedy = f"delete {self._file.name}" if self._file else "drop the tables from the catalog"
                raise SetupError(
                    f"The Iceberg catalog lists {location}, which is gone. Restore it, or {remedy} "
                    "to load every day again."
                ) from None
            self._loaded[name] = Table(name, metadata, location, self._io, self._client)
        return self._loaded[name]

    def _refuse_moved(self, location: str) -> None:
        """The copy of a project would otherwise write to, and delete from, the original's tables."""
        path, folder = local_path(location), local_path(self._properties["warehouse"])
        if not (self._file and path and folder):
            return
        was, now = Path(path, "../../../..").resolve(), Path(folder).resolve()
        if was != now and was.name == now.name:
            raise SetupError(
                f"{self._file.name} lists tables in {was}, and the warehouse is {folder}. "
                f"Iceberg tables cannot be moved. To load them again from the lake, delete {self._file.name} "
                "and this copy of the tables. Or set `warehouse.catalog.warehouse` to where they are."
            )

    @catalog_errors()
    def commit(self, requests: Sequence[CommitTableRequest], bases: Mapping[Name, Table]) -> None:
        from sqlalchemy import text

        moves = [self._write_metadata(each, bases.get(name_of(each))) for each in requests]
        with self._client.engine.begin() as connection:
            try:
                for move, _ in sorted(moves, key=lambda each: each[0]["new"]):  # One order, so no deadlock.
                    if connection.execute(text(_MOVE if move["old"] else _ADD), move).rowcount != 1:
                        raise errors.CommitFailedException(f"{move['namespace']}.{move['name']}")
            except BaseException:
                # An engine that is given a folder takes its highest metadata file for the current one.
                delete_files(self._io, [move["new"] for move, _ in moves])
                raise
        for move, metadata in moves:
            self._table((move["namespace"], move["name"]), move["new"], metadata)

    def _write_metadata(
        self, request: CommitTableRequest, base: Table | None
    ) -> tuple[dict[str, Any], TableMetadata]:
        old = base.metadata_location if base else None
        metadata = updated(base.metadata if base else None, request.updates, old)
        folder = f"{metadata.location}/metadata"
        number = 1 + max(_versions(self._io, folder) if old is None else [_version(old)], default=-1)
        new = f"{folder}/{number:05}-{new_stem(metadata)}.metadata.json"
        ToOutputFile.table_metadata(metadata, self._io.new_output(new), overwrite=True)
        make_durable(new)
        namespace, name = name_of(request)
        return {
            "catalog": self._client.name,
            "namespace": namespace,
            "name": name,
            "old": old,
            "new": new,
        }, metadata


_version = MetastoreCatalog._parse_metadata_version


def _versions(io: FileIO, folder: str) -> Iterator[int]:
    """A dropped table or a lost catalog may have left metadata where a new table begins."""
    return map(_version, listing(io, folder))


def open_catalog(config: IcebergConfig, project: Project, lake: Lake) -> Catalog:
    properties = config.properties() | {"py-io-impl": "pyiceberg.io.pyarrow.PyArrowFileIO"}
    kind, default_name = properties["type"], project.default_name("iceberg")
    if "s3.endpoint" in properties and "client.region" not in properties:
        properties.setdefault("s3.region", "us-east-1")  # Or Amazon would be asked about another's bucket.
    if kind == "rest":
        return RestCatalog(
            _with_s3_access(properties, project) if "s3://" in lake.store.url() else properties
        )
    warehouse = properties.get("warehouse") or lake.store.url(default_name)
    if "://" not in warehouse:
        path = project.path(warehouse).resolve()
        is_url = not re.search("[#?;]", str(path))  # Those would end a URL's path.
        warehouse = f"file://{path}" if is_url else str(path)
    properties["warehouse"] = warehouse
    if warehouse.startswith("s3"):
        properties = _with_s3_access(properties, project)
    if kind != "sql":
        return Catalog(properties)
    file = None
    if (uri := properties.get("uri", f"sqlite:///{default_name}.db")).startswith("sqlite"):
        file = project.path(uri.partition(":///")[2])
    return SqlCatalog(properties | {"uri": uri}, file)


def _with_s3_access(properties: dict[str, Any], project: Project) -> dict[str, Any]:
    """The lake's server and keys, unless the catalog names its own."""
    from lakehouse.lake.s3_client import client_settings, s3_client

    given, found = client_settings(project.settings.lake), {}
    if "s3.endpoint" not in properties:
        client = s3_client(project.settings.lake).meta
        if ".amazonaws.com" not in client.endpoint_url:
            found = {"s3.endpoint": client.endpoint_url, "s3.region": client.region_name}
            found["s3.region"] = found["s3.region"].replace("aws-global", "us-east-1")
        if "aws_access_key_id" in given and "s3.access-key-id" not in properties:
            found["s3.access-key-id"] = given["aws_access_key_id"]
            found["s3.secret-access-key"] = given.get("aws_secret_access_key")
    return found | properties
