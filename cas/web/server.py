"""`serve`: the application on a threaded WSGI server."""

import logging
import socket
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from cas.core.errors import InputError, RefusedError, import_extra
from cas.reports.answers import read_answers
from cas.store.store import PathLike, Store
from cas.web.addresses import is_loopback, split_address

DEFAULT_PORT = 8750


def _check_exposure(host: str, url: str | None, insecure_http: bool) -> None:
    public = split_address(url) if url is not None else None
    if public and public.path.strip("/"):
        raise InputError(f"--url {url} has a path: give the server a host name of its own")
    if not is_loopback(host) and public is None:
        raise InputError(
            f"--host {host} is open to the network: put a TLS proxy in front, and give its address as --url https://NAME"
        )
    local = is_loopback(host) and (public is None or is_loopback(public.hostname))
    if not local and public and public.scheme != "https" and not insecure_http:
        raise RefusedError(
            f"--url {url} would send tokens and text unencrypted: put a TLS proxy in front and give its https://"
            " address or, on a network that is encrypted by other means, add --insecure-http"
        )


def listen(
    store: Store,
    *,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    url: str | None = None,
    insecure_http: bool = False,
    answers: PathLike | None = None,
    threads: int = 8,
) -> tuple[Any, str]:
    """A Waitress server that is bound but not yet running, and its address."""
    _check_exposure(host, url, insecure_http)
    import_extra("flask", "server")
    waitress = import_extra("waitress", "server")
    from cas.web.app import create_app  # loads Flask
    from cas.web.routes import LARGEST_UPLOAD

    view = store.writable_view()  # reads are signed, so it must have a key, and ask for its passphrase now
    read_answers(view, answers)  # a fault in the file shows now, and not at the first report
    try:
        bound = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port} ({error}): choose another --port or --host") from error
    address = (url or f"http://{f'[{host}]' if ':' in host else host}:{bound.getsockname()[1]}").rstrip("/")
    server = waitress.create_server(
        create_app(store, url=address, answers=answers),
        sockets=[bound],
        threads=threads,
        ident="prov",
        url_scheme=urlsplit(address).scheme,
        max_request_body_size=LARGEST_UPLOAD + (1 << 20),
        outbuf_overflow=1 << 30,  # an answer stays in memory, and never in a temporary file
        connection_limit=500,
        asyncore_use_poll=True,
    )
    return server, address


def serve(store: Store, *, ready: Callable[[str], object] | None = None, **options: Any) -> None:
    """Serve until interrupted. It takes `listen`'s options, and calls `ready` with the address."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # waiting for a thread is normal
    server, address = listen(store, **options)
    if ready:
        ready(address)
    server.run()
