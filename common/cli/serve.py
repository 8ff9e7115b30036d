"""The driver of every `serve` tool: it loads a model, and answers as OpenAI's API does."""

import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from longloom.common.base.errors import require
from longloom.common.base.flags import Flag, Flags, run_tool
from longloom.common.base.logs import log
from longloom.common.cli.family import Family
from longloom.common.cli.generate import SAMPLING_FLAGS, sampling_from_flags
from longloom.common.cli.load import QUANTIZE_FLAG, load_flags, load_from_flags
from longloom.common.language.network import Prompt

KEY_VARIABLE = "LONGLOOM_API_KEY"
_LOOPBACK, _USUAL_LENGTH = "127.0.0.1", 2048
_FLAGS = [
    Flag("host", str, "The address to listen at. 0.0.0.0 opens it to other machines.", _LOOPBACK),
    Flag("port", int, "0 takes any that is free.", 8000),
    Flag("name", str, "What /v1/models calls the model. Default: its folder's name."),
    Flag("slots", int, "Continuations that are made at a time.", 8),
    Flag("max_queue", int, "Continuations that may wait. Past that, requests get a 503.", 64),
    Flag("max_length", int, f"The most tokens, prompt and answer. Default: {_USUAL_LENGTH}."),
    Flag("max_body", int, "The most bytes of a request.", 1 << 20),
    QUANTIZE_FLAG,
    *SAMPLING_FLAGS,
]


class Chooser(NamedTuple):
    choose: Callable[[Prompt], dict[str, Any]]
    """Picks a stored answer. It returns that as `text`, among other keys."""
    warm_up: Callable[[], None]


def run_serve(
    family: Family[Any],
    description: str | None,
    own_flags: Sequence[Flag] = (),
    steer: Callable[[Any, Flags], Any] = lambda model, flags: model,
    chooser: Callable[[Any, Flags], Chooser | None] = lambda model, flags: None,
) -> None:
    """`steer` applies `own_flags` to the model. What `chooser` returns answers in its place."""

    def main(flags: Flags) -> None:
        require(
            all(map(importlib.util.find_spec, ("pydantic", "starlette", "uvicorn"))),
            "Serving needs a web server. In Longloom's folder, run: pip install '.[serve]'",
        )
        from longloom.common.language.serving import app, backends, server

        least = {"slots": 1, "max_queue": 0, "max_length": 2, "max_body": 1}
        for name, value in flags.pick(*least).items():
            require(
                value is None or value >= least[name], f"--{name} must be {least[name]} or more."
            )
        limits = app.Limits(
            body_bytes=flags.max_body,
            continuations=flags.slots + flags.max_queue,
            api_key=os.environ.get(KEY_VARIABLE),
        )
        sampling = sampling_from_flags(flags)
        with server.listen(flags.host, flags.port) as listener:
            if not (limits.api_key or listener.getsockname()[0].startswith(("127.", "::1"))):
                log.warning(f"Anyone who can reach this address may ask. Set {KEY_VARIABLE}.")
            model = steer(load_from_flags(family, flags), flags)
            backend: backends.Backend
            if stored := chooser(model, flags):
                backend = backends.Choosing(*stored)
            else:
                backend = backends.Generating(model, sampling, flags.slots, _length(model, flags))
            log.info("Compiling the model. Until that is done, /health answers 503.")
            server.serve(
                backend, flags.name or Path(flags.workdir).resolve().name, limits, listener
            )

    run_tool(description, [*load_flags(family), *_FLAGS, *own_flags], main)


def _length(model: Any, flags: Flags) -> int:
    require(model.tokenizer.has_text, f"{flags.workdir} has no tokenizer, so it reads no text.")
    limit = model.position_limit
    require((flags.max_length or 0) <= limit, f"--max_length is past the model's {limit:,}.")
    return flags.max_length or min(_USUAL_LENGTH, limit)
