"""A stand-in for a REST catalog on loopback: the specification's routes that loads use, over SQLite."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pyiceberg import exceptions as errors
from pyiceberg.catalog.rest import DEFAULT_ENDPOINTS, CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import CommitTableRequest, Table

from lakehouse_tests.servers.process import HOST

TOKEN = "the catalog's own token"
_STATUSES = {
    errors.UnauthorizedError: 401,
    errors.NoSuchTableError: 404,
    errors.NoSuchNamespaceError: 404,
    errors.CommitFailedException: 409,
    errors.NamespaceAlreadyExistsError: 409,
    errors.TableAlreadyExistsError: 409,
}


class RestServer(ThreadingHTTPServer):
    def __init__(self, folder, has_transactions):
        super().__init__((HOST, 0), _Handler)
        self.catalog = SqlCatalog(
            "rest", uri=f"sqlite:///{folder}/rest.db", warehouse=f"file://{folder}/rest"
        )
        self.endpoints = [*map(str, DEFAULT_ENDPOINTS)] + [
            "POST /v1/{prefix}/transactions/commit"
        ] * has_transactions
        self.turn = threading.Lock()
        self.properties = {"type": "rest", "uri": f"http://{HOST}:{self.server_port}", "token": TOKEN}
        self.after_commit = lambda names: None
        """Is told of each commit's tables. It may return a status to reply with, as if that had failed."""

    def answer(self, method, path, body):
        catalog = self.catalog
        match method, path:
            case "GET", ["config"]:
                return {"defaults": {}, "overrides": {}, "endpoints": self.endpoints}
            case "GET", ["namespaces"]:
                return {"namespaces": catalog.list_namespaces()}
            case "POST", ["namespaces"]:
                catalog.create_namespace(tuple(body["namespace"]))
                return body
            case "GET", ["namespaces", namespace, "tables"]:
                names = catalog.list_tables(namespace)
                return {"identifiers": [{"namespace": [namespace], "name": name} for _, name in names]}
            case "POST", ["namespaces", namespace, "tables"]:
                asked = CreateTableRequest(**{"location": None} | body)
                assert asked.stage_create
                parts = asked.table_schema, asked.location, asked.partition_spec, asked.write_order
                return _shown(catalog._create_staged_table((namespace, asked.name), *parts, asked.properties))
            case "GET", ["namespaces", namespace, "tables", name]:
                return _shown(catalog.load_table((namespace, name)))
            case "DELETE", ["namespaces", namespace, "tables", name]:
                return catalog.drop_table((namespace, name))
            case "POST", ["namespaces", _, "tables", _]:
                return self._commit([body])
            case "POST", ["transactions", "commit"]:
                return self._commit(body["table-changes"])

    def _commit(self, changes):
        requests = [CommitTableRequest(**each) for each in changes]
        names = [(*each.identifier.namespace.root, each.identifier.name) for each in requests]
        for name, request in zip(names, requests, strict=True):
            metadata = self.catalog.load_table(name).metadata if self.catalog.table_exists(name) else None
            for requirement in request.requirements:
                requirement.validate(metadata)
        for name, request in zip(names, requests, strict=True):
            done = self.catalog.commit_table(Table(name, None, "", None, self.catalog), (), request.updates)
        return self.after_commit([".".join(name) for name in names]) or _shown(done)


def _shown(table):
    return {
        "metadata-location": table.metadata_location,
        "metadata": json.loads(table.metadata.model_dump_json()),
    }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        try:
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                raise errors.UnauthorizedError(f"{self.headers['Authorization']} is not known")
            with self.server.turn:
                reply = self.server.answer(self.command, self.path.partition("?")[0].split("/")[2:], body)
            status, message = reply if isinstance(reply, int) else 200, "no reply from behind the gateway"
        except tuple(_STATUSES) as error:
            status, message = _STATUSES[type(error)], str(error)
        if status != 200:
            reply = {"error": {"message": message, "type": "Exception", "code": status}}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def rest_catalog(folder, *, has_transactions):
    with RestServer(folder, has_transactions) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
