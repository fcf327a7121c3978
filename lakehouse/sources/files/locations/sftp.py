"""An SFTP server. No password is sent before the host's key has been verified."""

import logging
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, Any

from lakehouse.errors import LakehouseError, SetupError, TransientError
from lakehouse.sources.files.locations.location import (
    TIMEOUT_SECONDS,
    Entry,
    changed_meanwhile,
    scratch_file,
    temporary_name,
)
from lakehouse.sources.files.locations.server import Server
from lakehouse.sources.files.locations.tree import make_stamp

try:
    import paramiko
    from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
    from paramiko.pkey import UnknownKeyType
except ImportError:
    raise SetupError("SFTP needs a driver. Install it with: pip install 'lakehouse[sftp]'") from None

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # Its errors are raised as well as logged.


class _PinnedKey(paramiko.MissingHostKeyPolicy):
    def __init__(self, fingerprint: str | None) -> None:
        self._fingerprint = fingerprint

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.fingerprint != self._fingerprint:
            raise SetupError(
                f"The host key of {hostname} is {'not `host_key`' if self._fingerprint else 'not known'}. "
                f"It presented {key.fingerprint}. If the server's owner confirms that, set it as `host_key`."
            )


def _rename(sftp: Any, name: str, new_name: str) -> None:
    try:
        sftp.posix_rename(name, new_name)
    except OSError as error:
        if error.errno:
            raise
        # The server lacks that extension, and the protocol's own rename replaces nothing.
        with suppress(FileNotFoundError):
            sftp.remove(new_name)
        sftp.rename(name, new_name)


class SftpServer(Server):
    default_port = 22
    driver_errors = (OSError, EOFError, paramiko.SSHException, paramiko.SFTPError)

    _client: paramiko.SSHClient | None = None

    def connect(self, host: str, port: int, folder: str) -> Any:
        username, password = self.login()
        key = self._private_key(password)
        self._client = self._verifying_client(host if port == self.default_port else f"[{host}]:{port}")
        self._client.connect(
            host,
            port,
            username or None,
            password or None,
            key,
            timeout=TIMEOUT_SECONDS,
            allow_agent=not (password or key),
            look_for_keys=not (password or key),
        )
        sftp: Any = self._client.open_sftp()
        sftp.get_channel().settimeout(TIMEOUT_SECONDS)
        try:
            sftp.chdir(folder or None)
        except (FileNotFoundError, paramiko.SFTPError):
            raise self.no_such_folder(folder) from None
        return sftp

    def error_class(self, error: Exception) -> type[LakehouseError]:
        refusals = (paramiko.AuthenticationException, paramiko.BadHostKeyException, PermissionError)
        lacks_login = "No authentication methods" in str(error)
        return SetupError if lacks_login or isinstance(error, refusals) else TransientError

    def list_folder(self, folder: str) -> Iterator[Entry | str]:
        found = {}
        with self.connection() as sftp, suppress(FileNotFoundError):
            for child in sftp.listdir_attr(folder or "."):
                is_link = stat.S_ISLNK(child.st_mode or 0)
                with suppress(FileNotFoundError):
                    found[child.filename] = sftp.stat(folder + child.filename) if is_link else child
        for name, status in found.items():
            if stat.S_ISDIR(status.st_mode or 0):
                yield name
            else:
                size, modified = status.st_size, status.st_mtime
                yield Entry(folder + name, make_stamp(size, modified), size, modified)

    def open(self, entry: Entry) -> IO[bytes]:
        file = scratch_file()
        with self.connection() as sftp:
            try:
                sftp.getfo(entry.path, file, max_concurrent_prefetch_requests=64)
            except FileNotFoundError:
                raise changed_meanwhile(entry) from None
        return file

    def put(self, name: str, file: IO[bytes]) -> None:
        temporary = temporary_name(name)
        with self.connection() as sftp:
            for folder in reversed(PurePosixPath(name).parents[:-1]):
                with suppress(OSError):  # It is there, or else the upload says what is wrong.
                    sftp.mkdir(str(folder))
            try:
                sftp.putfo(file, temporary)
                _rename(sftp, temporary, name)
            except BaseException:
                with suppress(*self.driver_errors):
                    sftp.remove(temporary)
                raise

    def close(self) -> None:
        super().close()
        if self._client:
            self._client.close()

    def _verifying_client(self, host_label: str) -> paramiko.SSHClient:
        client = paramiko.SSHClient()
        pinned = self.config.host_key.resolve().strip() if self.config.host_key else None
        client.set_missing_host_key_policy(_PinnedKey(pinned))
        try:
            if pinned is None:
                path = self.config.known_hosts
                client.load_system_host_keys(str(self.source.project.path(path.resolve())) if path else None)
            elif known := HostKeyEntry.from_line(f"{host_label} {pinned}"):
                client.get_host_keys().add(host_label, known.key.get_name(), known.key)
        except (OSError, InvalidHostKey, paramiko.SSHException) as error:
            raise SetupError(f"`host_key` or `known_hosts` cannot be read: {error}") from error
        return client

    def _private_key(self, passphrase: str) -> paramiko.PKey | None:
        if self.config.private_key is None:
            return None
        path = self.source.project.path(self.config.private_key.resolve())
        try:
            try:
                return paramiko.PKey.from_path(path)
            except TypeError:  # It is encrypted.
                return paramiko.PKey.from_path(path, passphrase.encode())  # type: ignore[arg-type]
        except (OSError, TypeError, ValueError, paramiko.SSHException, UnknownKeyType):
            raise SetupError(
                "`private_key` must be the path of a private key, with its passphrase, if any, in `password`."
            ) from None
