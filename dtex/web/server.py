"""Serve a session on the loopback interface."""

import logging
import secrets
import socket
from collections.abc import Callable

import waitress

from dtex.errors import InputError
from dtex.io.paths import describe_error
from dtex.web.routes import create_app
from dtex.web.session import Session

_HOST = "127.0.0.1"
_THREAD_COUNT = 12  # a browser's six connections, for two browsers


def open_listener(port: int) -> socket.socket:
    """Listen on `port`, or on any free port if it is 0. Raise InputError if it is in use or not permitted."""
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port={port}: {describe_error(error)}; choose another --port.") from None


def serve_session(session: Session, listener: socket.socket, announce_url: Callable[[str], None]) -> None:
    """Run the session and its server until the process is interrupted. `announce_url` gets the page's secret URL."""
    token = secrets.token_urlsafe(24)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request waits for a thread
    server = waitress.create_server(create_app(session, token), sockets=[listener], threads=_THREAD_COUNT)
    with session:
        announce_url(f"http://{_HOST}:{listener.getsockname()[1]}/?token={token}")
        server.run()
