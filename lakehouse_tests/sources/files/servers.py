"""SFTP, FTP and web servers on loopback, each serving one folder from a thread."""

import base64
import os
import ssl
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import paramiko
import trustme
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler, TLS_FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

HOST, USER, PASSWORD = "127.0.0.1", "ann", "CANARY123"


class Certificates:
    def __init__(self, folder):
        authority = trustme.CA()
        self.ca_bundle, self.server_file = str(folder / "ca.pem"), str(folder / "server.pem")
        authority.cert_pem.write_to_path(self.ca_bundle)
        authority.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(self.server_file)


@contextmanager
def _serving(server):
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.port = server.server_address[1]
        try:
            yield server
        finally:
            server.shutdown()


class _SftpFolder(paramiko.SFTPServerInterface):
    def __init__(self, _server, root):
        self.root = root

    def list_folder(self, path):
        if not (folder := Path(self.root + path)).is_dir():
            return paramiko.SFTP_NO_SUCH_FILE
        return [paramiko.SFTPAttributes.from_stat(child.lstat(), child.name) for child in folder.iterdir()]

    def stat(self, path):
        file = Path(self.root + path)
        return paramiko.SFTPAttributes.from_stat(file.stat()) if file.exists() else paramiko.SFTP_NO_SUCH_FILE

    def open(self, path, flags, _attributes):
        handle, writes = paramiko.SFTPHandle(), flags & os.O_WRONLY
        file = Path(self.root + path).open("wb" if writes else "rb")  # noqa: SIM115 - closed with the handle
        setattr(handle, "writefile" if writes else "readfile", file)
        return handle

    def mkdir(self, path, _attributes):
        Path(self.root + path).mkdir(exist_ok=True)
        return paramiko.SFTP_OK

    def remove(self, path):
        Path(self.root + path).unlink(missing_ok=True)
        return paramiko.SFTP_OK

    def posix_rename(self, path, new_path):
        Path(self.root + path).replace(self.root + new_path)
        return paramiko.SFTP_OK


class _SshSession(BaseRequestHandler, paramiko.ServerInterface):
    def handle(self):
        with paramiko.Transport(self.request) as transport, suppress(EOFError, paramiko.SSHException):
            transport.add_server_key(self.server.host_key)
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _SftpFolder, self.server.root)
            transport.start_server(server=self)
            transport.join()

    def check_auth_password(self, username, password):
        self.server.passwords.append(password)
        return paramiko.AUTH_SUCCESSFUL if (username, password) == (USER, PASSWORD) else paramiko.AUTH_FAILED

    def check_auth_publickey(self, _username, key):
        return paramiko.AUTH_SUCCESSFUL if key == self.server.user_key else paramiko.AUTH_FAILED

    def check_channel_request(self, _kind, _channel):
        return paramiko.OPEN_SUCCEEDED


def sftp(folder):
    server = ThreadingTCPServer((HOST, 0), _SshSession)
    server.root, server.passwords = str(folder), []
    server.host_key, server.user_key = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
    return _serving(server)


@contextmanager
def ftp(folder, certificates=None, without=()):
    """Yields the port. `without` names commands that the server does not know."""
    base = TLS_FTPHandler if certificates else FTPHandler

    class Handler(base):
        authorizer = DummyAuthorizer()
        auth_failed_timeout = 0
        certfile = certificates and certificates.server_file
        tls_control_required = tls_data_required = True

    Handler.proto_cmds = {name: spec for name, spec in base.proto_cmds.items() if name not in without}
    Handler.authorizer.add_user(USER, PASSWORD, str(folder))
    server, is_done = FTPServer((HOST, 0), Handler, IOLoop()), threading.Event()

    def serve():
        while not is_done.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    (thread := threading.Thread(target=serve, daemon=True)).start()
    try:
        yield server.address[1]
    finally:
        is_done.set()
        thread.join()


class _WebHandler(SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append((self.command, self.path, dict(self.headers)))
        login = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.server.needs_login and self.headers["Authorization"] != f"Basic {login}":
            return self.send_error(401)
        if not (answers := self.server.answers.get((self.command, self.path))):
            return super().send_head()
        status, headers = answers.pop(0)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        return self.end_headers()

    def send_header(self, keyword, value):
        if keyword != "Last-Modified" or self.server.is_dated:
            super().send_header(keyword, value)

    def guess_type(self, path):
        return self.server.content_type or super().guess_type(path)

    def log_message(self, *_):
        pass


def web(folder, certificates=None, needs_login=True):
    """`answers` holds, by method and path, the statuses and headers to give before the file itself."""
    server = ThreadingHTTPServer((HOST, 0), partial(_WebHandler, directory=str(folder)))
    server.requests, server.answers, server.needs_login = [], {}, needs_login
    server.is_dated, server.content_type = True, None
    server.url = f"{'https' if certificates else 'http'}://{HOST}:{server.server_address[1]}"
    if certificates:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates.server_file)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    return _serving(server)
