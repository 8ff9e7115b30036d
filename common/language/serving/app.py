"""The routes of OpenAI's API as an ASGI application, with its limits and its key."""

import asyncio
import contextlib
import dataclasses
import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from longloom.common.base.errors import UserError
from longloom.common.language.serving.backends import AnyBody, Backend, Usage
from longloom.common.language.serving.replies import ChatCompletion, Completion
from longloom.common.language.serving.requests import ApiError, ChatBody, CompletionBody
from longloom.common.language.serving.texts import Delta

_EVENT_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits:
    body_bytes: int
    continuations: int
    """Those under way and those that wait, together."""
    api_key: str | None = dataclasses.field(repr=False)


class Api:
    def __init__(self, backend: Backend, name: str, limits: Limits):
        self._backend, self._name, self._limits = backend, name, limits
        self._created, self._continuations = int(time.time()), 0
        self.is_ready = False

    def application(self) -> Starlette:
        routes = [
            Route("/health", self._health),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._models),
            Route("/v1/completions", _Completing(self, CompletionBody), methods=["POST"]),
            Route("/v1/chat/completions", _Completing(self, ChatBody), methods=["POST"]),
        ]
        handlers: Any = dict.fromkeys((ApiError, UserError, HTTPException), _error)
        return Starlette(routes=routes, exception_handlers=handlers)

    async def complete(self, request: Request, kind: type[AnyBody], send: Send) -> None:
        self._authorize(request)
        self._require_ready()
        body = kind.parse(await self._content(request))
        with self._counted(len(body.prompts) * (body.n or 1)):
            replying = asyncio.create_task(self._reply(request, body, send))
            leaving = asyncio.ensure_future(request.receive())  # Only a disconnect can follow.
            try:
                await asyncio.wait([replying, leaving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                leaving.cancel()
                replying.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await replying

    async def _reply(self, request: Request, body: AnyBody, send: Send) -> None:
        usage, kind = Usage(), ChatCompletion if isinstance(body, ChatBody) else Completion
        reply = kind(self._name, body.likeliest is not None)
        deltas: Any = await self._backend.accept(body, usage)
        async with contextlib.aclosing(deltas):
            if body.stream:
                wants_usage = body.stream_options and body.stream_options.include_usage
                await _stream(deltas, reply, usage if wants_usage else None, send)
            else:
                whole = reply.whole([delta async for delta in deltas], usage.record())
                await _json(whole)(request.scope, request.receive, send)

    async def _health(self, request: Request) -> Response:
        self._require_ready()
        return _json({"status": "ok", "continuations": self._continuations})

    async def _models(self, request: Request) -> Response:
        self._authorize(request)
        model = {"id": self._name, "object": "model", "created": self._created}
        model["owned_by"] = "longloom"
        name = request.path_params.get("name")
        if name not in (None, self._name):
            raise ApiError(404, f"The one model here is {self._name}.", "model_not_found")
        return _json(model if name else {"object": "list", "data": [model]})

    def _require_ready(self) -> None:
        if not self.is_ready:
            raise ApiError(503, "The model is still being compiled.", "loading")

    def _authorize(self, request: Request) -> None:
        key = self._limits.api_key
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(given.encode("latin-1"), (key or "").encode())
        if key and not (scheme.lower() == "bearer" and matches):
            raise ApiError(401, "The API key is missing or wrong.", "invalid_api_key")

    async def _content(self, request: Request) -> bytes:
        content, most = bytearray(), self._limits.body_bytes
        too_large = ApiError(413, f"The body has more than {most:,} bytes.", "request_too_large")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        async for part in request.stream():
            content += part
            if len(content) > most:
                raise too_large
        return bytes(content)

    @contextlib.contextmanager
    def _counted(self, count: int) -> Iterator[None]:
        most = self._limits.continuations
        if count > most:
            raise ApiError(400, f"{count:,} continuations are more than the limit of {most:,}.")
        if self._continuations + count > most:
            raise ApiError(503, "The queue is full. Try again shortly.", "overloaded")
        self._continuations += count
        try:
            yield
        finally:
            self._continuations -= count


@dataclasses.dataclass
class _Completing:
    """A plain ASGI endpoint, so that one task sees the whole reply, and the client's leaving."""

    api: Api
    kind: type[AnyBody]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(ClientDisconnect):
            await self.api.complete(Request(scope, receive), self.kind, send)


async def _stream(
    deltas: AsyncIterator[Delta], reply: Completion, usage: Usage | None, send: Send
) -> None:
    async def event(data: str, more: bool = True) -> None:
        body = f"data: {data}\n\n".encode()
        await send({"type": "http.response.body", "body": body, "more_body": more})

    await send({"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM})
    try:
        async for delta in deltas:
            await event(json.dumps(reply.chunk(delta)))
        if usage:
            await event(json.dumps(reply.usage_chunk(usage.record())))
    except UserError as error:
        await event(json.dumps(ApiError(400, str(error)).body))
    except ApiError as error:
        await event(json.dumps(error.body))
    await event("[DONE]", more=False)


def _json(record: object, status: int = 200) -> Response:
    headers = {"retry-after": "1"} if status == 503 else None
    return Response(json.dumps(record), status, headers, "application/json")


async def _error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        routes = ", ".join(route.path for route in request.app.routes if "{" not in route.path)
        error = ApiError(error.status_code, f"{error.detail}. The routes are {routes}.")
    elif not isinstance(error, ApiError):
        error = ApiError(400, str(error))
    return _json(error.body, error.status)
