"""Several processes in one run. They take every decision together, and the first one logs."""

import contextlib
import functools
import logging
import os
import re
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from longloom.common.base.errors import UserError, require
from longloom.common.base.flags import Flag
from longloom.common.base.logs import log

AUTO = "auto"
PROCESS_FLAGS = [
    Flag("coordinator", str, f"HOST:PORT of process 0, or `{AUTO}` under Slurm, MPI or a TPU pod."),
    Flag("num_processes", int, "How many processes train together."),
    Flag("process_id", int, "Which of them this is, from 0."),
]
_MESSAGE_BYTES = 2048
_PATIENCE_SECONDS = 290  # After 300, JAX aborts the process.


def check(coordinator: str | None, count: int | None, number: int | None) -> None:
    if coordinator == AUTO or (coordinator is None and count in (None, 1) and not number):
        return
    if coordinator is None or count is None or number is None:
        raise UserError(
            f"Give --coordinator, --num_processes and --process_id, or --coordinator {AUTO}."
        )
    require(re.fullmatch(r".+:\d{1,5}", coordinator), f"--coordinator {coordinator} needs a :PORT.")
    require(0 <= number < count, f"--process_id {number} must be below --num_processes {count}.")


@functools.cache
def join(coordinator: str, count: int | None, number: int | None) -> None:
    """JAX looks for a cluster only when it is asked to."""
    jax.config.update("jax_enable_preemption_service", False)  # It would take SIGTERM from us.
    options: dict[str, Any] = {}
    if coordinator != AUTO:
        log.info(f"Waiting for {count} processes to meet at {coordinator}.")
        options = {"coordinator_address": coordinator, "cluster_detection_method": "deactivate"}
        if coordinator.startswith(("127.", "localhost:", "[::1]")):
            options["coordinator_bind_address"] = coordinator
    watch = threading.Timer(_PATIENCE_SECONDS, _give_up, [coordinator])
    watch.start()
    try:
        jax.distributed.initialize(num_processes=count, process_id=number, **options)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"--coordinator {coordinator}: cannot join the others: {error}") from None
    finally:
        watch.cancel()


def _give_up(coordinator: str) -> None:
    log.error(
        f"Not all processes met at --coordinator {coordinator} within {_PATIENCE_SECONDS} "
        "seconds. Start each --process_id once, and see that all can reach that address."
    )
    os._exit(2)  # The main thread waits inside JAX, where no exception reaches it.


def leads() -> bool:
    return jax.process_index() == 0


def quieten_followers() -> None:
    if not leads():
        log.setLevel(logging.ERROR)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for all processes at the end. A mistake that one meets stops them all."""
    if jax.process_count() == 1:
        yield
        return
    message = ""
    try:
        yield
    except (UserError, OSError) as error:
        message = str(error)
    for theirs in _of_each(message):
        require(not theirs, theirs)


def agree(text: str) -> bool:
    """Returns whether every process gives this text."""
    return jax.process_count() == 1 or len(set(_of_each(text))) == 1


def any_of(own: bool) -> bool:
    return own if jax.process_count() == 1 else str(True) in _of_each(str(own))


def _of_each(text: str) -> list[str]:
    own = text.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES)
    everyone = multihost_utils.process_allgather(np.frombuffer(own, np.uint8))
    return [theirs.tobytes().decode(errors="replace").rstrip() for theirs in everyone]


def is_at_hand(x: Any) -> bool:
    """Whether this process holds all of an array."""
    return not isinstance(x, jax.Array) or x.is_fully_addressable or x.is_fully_replicated


def gathered(tree: Any) -> Any:
    """Fetches the arrays that span hosts, one at a time."""

    def fetch(x: Any) -> Any:
        if is_at_hand(x):
            return x
        return multihost_utils.process_allgather(x, tiled=True)

    return jax.tree.map(fetch, tree)
