"""Names a process so that another one can tell later whether it has died."""

import os
import socket
import sys

import psutil

# A shell starts background jobs with SIGINT ignored, and that is how a child is stopped.
_MAIN = (
    "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    "from lakehouse.cli.main import main; main(prog_name='lakehouse')"
)
COMMAND = (sys.executable, "-P", "-c", _MAIN)
"""Starts `lakehouse` as a child, whether or not it is on the PATH."""


def machine() -> str:
    return os.environ.get("HOSTNAME") or socket.gethostname()


def this_process() -> str:
    process = psutil.Process()
    return f"{machine()} {process.pid} {_started(process)}"


def has_died(identity: str) -> bool | None:
    """None for a process on another machine."""
    host, _, rest = identity.partition(" ")
    if host != machine():
        return None
    process_id, started = map(int, rest.split())
    try:
        process = psutil.Process(process_id)
        return process.status() == psutil.STATUS_ZOMBIE or abs(_started(process) - started) > 2
    except psutil.NoSuchProcess:
        return True


def _started(process: psutil.Process) -> int:
    """Process ids are reused, so the seconds from boot to its start are part of its name."""
    return round(process.create_time() - psutil.boot_time())
