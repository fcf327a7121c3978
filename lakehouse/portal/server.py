"""Serves the portal until it is interrupted."""

import _thread
import logging
import os
import socket
import threading
import time

import waitress

from lakehouse.portal.app import create_app
from lakehouse.portal.serving import Portal


def serve(portal: Portal, listener: socket.socket, prefix: str, *, with_parent: bool) -> None:
    """`with_parent`: it also ends when the process that started it does, however that ends."""
    if with_parent:
        threading.Thread(target=_follow, args=[os.getppid()], daemon=True).start()
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    threading.Thread(target=portal.snapshots.keep_up, daemon=True).start()
    # It takes in a whole request before the application can refuse that as too large.
    largest = 2 * portal.snapshots.project().settings.portal.max_upload + 2**24
    # `identify` wants to see a proxy's headers, in order to refuse them.
    waitress.serve(
        create_app(portal),
        sockets=[listener],
        url_prefix=prefix,
        threads=8,
        max_request_body_size=largest,
        clear_untrusted_proxy_headers=False,
        _quiet=True,
    )


def _follow(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    _thread.interrupt_main()
