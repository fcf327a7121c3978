"""librdkafka's mock cluster, through its C interface, and a schema registry that serves what it is given."""

import ctypes
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import files

import confluent_kafka
import fastavro

_POINTER = ctypes.c_void_p


class Cluster:
    """Keeps about 5 MB of each partition. It has no TLS or SASL, and shows aborted messages as committed."""

    def __init__(self, brokers=2):
        shipped = (each for each in files("confluent-kafka") if each.name.startswith("librdkafka"))
        library = self._library = ctypes.CDLL(str(next(shipped).locate()))
        for name in ("conf_new", "new", "mock_cluster_new"):
            getattr(library, f"rd_kafka_{name}").restype = _POINTER
        library.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p
        settings = _POINTER(library.rd_kafka_conf_new())
        library.rd_kafka_conf_set(settings, b"log_level", b"0", None, ctypes.c_size_t(0))
        self._owner = _POINTER(library.rd_kafka_new(0, settings, None, ctypes.c_size_t(0)))
        self._cluster = _POINTER(library.rd_kafka_mock_cluster_new(self._owner, brokers))
        self.url = library.rd_kafka_mock_cluster_bootstraps(self._cluster).decode()
        self._call("set_controller_id", 1)
        self._producer = self.producer()

    def _call(self, name, *arguments):
        return getattr(self._library, f"rd_kafka_mock_{name}")(self._cluster, *arguments)

    def producer(self, **settings):
        return confluent_kafka.Producer({"bootstrap.servers": self.url, "log_level": 0, **settings})

    def create(self, topic, partitions=1):
        assert not self._call("topic_create", topic.encode(), partitions, 1)

    def delete(self, topic):
        assert not self._call("topic_delete", topic.encode())
        self._producer = self.producer()

    def remove_below(self, topic, partition, offset):
        """As retention does."""
        assert not self._call("partition_delete_records", topic.encode(), partition, ctypes.c_int64(offset))

    def set_up(self, is_up):
        self._call("broker_set_up" if is_up else "broker_set_down", -1)

    def send(self, topic, *values, key=None, partition=0, **options):
        """Dicts are sent as JSON."""
        for value in values:
            self._producer.produce(topic, _bytes(value), _bytes(key), partition, **options)
        assert not self._producer.flush(30)

    def close(self):
        self._producer = None
        self._library.rd_kafka_mock_cluster_destroy(self._cluster)
        self._library.rd_kafka_destroy(self._owner)


def _bytes(value):
    return json.dumps(value) if isinstance(value, dict) else value


class Registry(ThreadingHTTPServer):
    """Answers the two requests that a reader makes, in the form of Confluent's REST interface."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = {}
        self.authorization = None

    def add(self, schema, subject=None, **more):
        """Returns a function that encodes a record as a producer does."""
        number = len(self.replies) + 1
        reply = self.replies[f"/schemas/ids/{number}"] = {"schema": json.dumps(schema), **more}
        if subject:
            self.replies[f"/subjects/{subject}/versions/1"] = reply

        def encode(record, written_as=schema):
            body = io.BytesIO()
            if more.get("schemaType") == "JSON":
                body.write(json.dumps(record).encode())
            else:
                fastavro.schemaless_writer(body, written_as, record)
            return b"\0" + number.to_bytes(4) + body.getvalue()

        return encode


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, reply = 200, self.server.replies.get(self.path)
        if self.headers["Authorization"] != self.server.authorization:
            status, reply = 401, {"error_code": 401, "message": "Unauthorized"}
        elif reply is None:
            status, reply = 404, {"error_code": 40403 if self.path.startswith("/schemas/ids/") else 404}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def start_registry():
    with Registry() as registry:
        threading.Thread(target=registry.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield registry
        finally:
            registry.shutdown()
