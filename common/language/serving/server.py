"""Runs the API on uvicorn. It listens at once, and is healthy when the backend has warmed up."""

import socket
import threading

import uvicorn

from longloom.common.base.errors import UserError
from longloom.common.base.logs import log
from longloom.common.language.serving.app import Api, Limits
from longloom.common.language.serving.backends import Backend

_GRACE_SECONDS = 10


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot listen at --host {host} and --port {port}: {reason}.") from None


def serve(backend: Backend, name: str, limits: Limits, listener: socket.socket) -> None:
    """Returns after SIGINT or SIGTERM, once the requests under way are answered."""
    api, failures = Api(backend, name, limits), list[BaseException]()
    config = uvicorn.Config(
        api.application(),
        lifespan="off",
        log_level="error",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)

    def work() -> None:
        try:
            backend.warm_up()
            api.is_ready = True
            log.info(f"Serving {name} at {_address(listener)}/v1")
            backend.run()
        except BaseException as error:
            failures.append(error)
            server.should_exit = True

    worker = threading.Thread(target=work)
    worker.start()
    try:
        server.run([listener])
    finally:
        backend.close()
        worker.join()
    if failures:
        raise failures[0]


def _address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
