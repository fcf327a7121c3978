"""A relay in front of a mock cluster of one broker, which adds what a real one has and the mock lacks.

That is TLS, a login by SASL, and what a reader is told of transactions: the last stable offset, and which
were aborted. It speaks the first versions of `Fetch` and `ListOffsets` that know of them.
"""

import hashlib
import hmac
import io
import secrets
import socket
import ssl
import struct
import threading
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

HOST = "127.0.0.1"
_FETCH, _LIST_OFFSETS, _METADATA, _COORDINATOR, _HANDSHAKE, _VERSIONS, _AUTHENTICATE = 1, 2, 3, 10, 17, 18, 36
_NEWEST_VERSIONS = {_FETCH: 4, _LIST_OFFSETS: 2, _HANDSHAKE: 1, _AUTHENTICATE: 0}
_UNSUPPORTED_MECHANISM, _LOGIN_FAILED = 33, 58
_TRANSACTIONAL, _CONTROL = 16, 32
_ITERATIONS = 4096


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, cluster):
        super().__init__((HOST, 0), _Connection)
        self.port, self.mock_port = self.server_address[1], int(cluster.url.rpartition(":")[2])
        self.url = f"{HOST}:{self.port}"
        self.tls: ssl.SSLContext | None = None
        self.login: tuple[str, str, str] | None = None
        """The mechanism, user and password that it demands."""
        self.passwords_heard = 0


@contextmanager
def start(cluster):
    with Relay(cluster) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()


class _Bytes(io.BytesIO):
    def take(self, layout):
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def sized(self, length="h"):
        return self.read(max(self.take(length)[0], 0))


def _sized(data, length="h"):
    return struct.pack(f">{length}", len(data)) + data


def _receive(link):
    def exactly(size):
        data = b""
        while len(data) < size:
            if not (more := link.recv(size - len(data))):
                raise ConnectionResetError
            data += more
        return data

    return exactly(int.from_bytes(exactly(4)))


def _batches(records):
    """Each batch of records, with its first offset, the one after its last, its flags and its producer."""
    stream = _Bytes(records)
    while head := stream.read(12):
        first, size = struct.unpack(">qi", head)
        body = stream.read(size)
        flags, last, producer = struct.unpack_from(">9xhi16xq", body)
        yield head + body, first, first + last + 1, flags, producer


def _each_partition(reply, rewrite):
    """Of a reply that has a throttle time and then topics. `rewrite` reads one partition's part."""
    throttle, topics = reply.take("ii")
    parts = [struct.pack(">ii", throttle, topics)]
    for _ in range(topics):
        topic, (count,) = reply.sized(), reply.take("i")
        parts += [_sized(topic), struct.pack(">i", count), *(rewrite(topic) for _ in range(count))]
    return b"".join(parts)


class _Connection(BaseRequestHandler):
    def handle(self):
        relay, link = self.server, self.request
        self._is_in, self._dialogue = not relay.login, None
        with (
            suppress(OSError),
            socket.create_connection((HOST, relay.mock_port)) as self._mock,
            relay.tls.wrap_socket(link, server_side=True) if relay.tls else link as link,
        ):
            while True:
                request = _receive(link)
                link.sendall(_sized(request[4:8] + self._answer(request), "i"))

    def _answer(self, request):
        body = _Bytes(request)
        kind, _, _ = body.take("hhi")
        body.sized()  # The client's name.
        if kind == _VERSIONS:
            return self._versions(self._ask(request))
        if kind in (_HANDSHAKE, _AUTHENTICATE):
            return self._handshake(body.sized()) if kind == _HANDSHAKE else self._log_in(body.sized("i"))
        if not self._is_in:
            raise ConnectionAbortedError
        reply = self._ask(request)
        if kind == _FETCH and body.take("16xb") == (1,):
            return _each_partition(reply, lambda topic: self._committed_records(topic, reply))
        if kind == _LIST_OFFSETS and body.take("4xb") == (1,):
            return _each_partition(reply, lambda topic: self._stable_offset(topic, reply))
        if kind in (_METADATA, _COORDINATOR):
            mock, own = (HOST.encode() + at.to_bytes(4) for at in (self.server.mock_port, self.server.port))
            return reply.read().replace(mock, own)
        return reply.read()

    def _ask(self, request):
        self._mock.sendall(_sized(request, "i"))
        return _Bytes(_receive(self._mock)[4:])

    def _versions(self, reply):
        """The mock refuses the client's first request, and is asked again in version 0."""
        error, count = reply.take("hi")
        if error:
            return reply.getvalue()
        known = {kind: versions for kind, *versions in (reply.take("hhh") for _ in range(count))}
        known |= {kind: [0, newest] for kind, newest in _NEWEST_VERSIONS.items()}
        listed = b"".join(struct.pack(">hhh", kind, *known[kind]) for kind in sorted(known))
        return struct.pack(">hi", 0, len(known)) + listed

    def _transactions(self, topic, partition):
        """The last stable offset, and each aborted transaction's producer, first offset and marker."""
        begun, aborted, offset = {}, [], 0
        while True:
            header = struct.pack(">hhihiiiibi", _FETCH, 4, 0, 0, -1, 0, 0, 2**20, 0, 1)
            reply = self._ask(header + _sized(topic) + struct.pack(">iiqi", 1, partition, offset, 2**20))
            reply.take(f"8x{2 + len(topic)}x4xihqqi")
            if not (records := reply.sized("i")):
                return min(begun.values(), default=offset), aborted
            for batch, first, offset, flags, producer in _batches(records):  # noqa: B007
                if flags & _CONTROL and producer in begun:
                    start = begun.pop(producer)
                    is_abort = batch[68:70] == bytes(2)  # The second half of its one record's key.
                    aborted += [(producer, start, first)] * is_abort
                elif flags & _TRANSACTIONAL and not flags & _CONTROL:
                    begun.setdefault(producer, first)

    def _stable_offset(self, topic, reply):
        partition, error, time, offset = reply.take("ihqq")
        return struct.pack(
            ">ihqq", partition, error, time, min(offset, self._transactions(topic, partition)[0])
        )

    def _committed_records(self, topic, reply):
        """Aborted records are still sent. It is the client that drops them."""
        partition, error, end, _, _ = reply.take("ihqqi")
        stable, aborted = self._transactions(topic, partition)
        kept = {first: batch for batch, first, *_ in _batches(reply.sized("i")) if first < stable}
        named = [(who, first) for who, first, marker in aborted if kept and marker >= min(kept)]
        return b"".join(
            [
                struct.pack(">ihqqi", partition, error, end, min(stable, end), len(named)),
                *(struct.pack(">qq", *each) for each in named),
                _sized(b"".join(kept.values()), "i"),
            ]
        )

    def _handshake(self, mechanism):
        own, user, password = (each.encode() for each in self.server.login)
        self._dialogue = self._plain(user, password) if own == b"PLAIN" else _scram(own, user, password)
        next(self._dialogue)
        return struct.pack(">hi", _UNSUPPORTED_MECHANISM * (mechanism != own), 1) + _sized(own)

    def _log_in(self, said):
        try:
            answer = self._dialogue.send(said)
        except StopIteration as end:
            answer, self._is_in = end.value, end.value is not None
        if answer is None:
            return struct.pack(">h", _LOGIN_FAILED) + _sized(b"Invalid username or password") + bytes(4)
        return struct.pack(">hh", 0, -1) + _sized(answer, "i")

    def _plain(self, user, password):
        """RFC 4616."""
        said = yield
        self.server.passwords_heard += 1
        return b"" if said.split(b"\0")[1:] == [user, password] else None


def _scram(mechanism, user, password):
    """The server's side of RFC 5802. Returns its last message, or None to a client that fails."""
    digest, salt = f"sha{mechanism[-3:].decode()}", secrets.token_bytes(16)
    first = (yield).split(b",", 2)[2]
    given = dict(each.split(b"=", 1) for each in first.split(b","))
    nonce = given[b"r"] + secrets.token_hex(8).encode()
    challenge = b"r=%s,s=%s,i=%d" % (nonce, b64encode(salt), _ITERATIONS)
    final, _, proof = (yield challenge).rpartition(b",p=")
    salted = hashlib.pbkdf2_hmac(digest, password, salt, _ITERATIONS)
    client_key, server_key = (hmac.digest(salted, each, digest) for each in (b"Client Key", b"Server Key"))
    dialogue = b",".join([first, challenge, final])
    signature = hmac.digest(hashlib.new(digest, client_key).digest(), dialogue, digest)
    expected = bytes(one ^ other for one, other in zip(client_key, signature, strict=True))
    if given[b"n"] != user or b64decode(proof) != expected:
        return None
    return b"v=" + b64encode(hmac.digest(server_key, dialogue, digest))
