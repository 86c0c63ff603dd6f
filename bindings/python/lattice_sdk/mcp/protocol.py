"""The Model Context Protocol's messages, for a server that has only tools.

It answers both the revisions that open with `initialize`, and those in which each request names
its own revision.
"""

import asyncio
import json
from collections.abc import Callable, Iterable
from typing import Any

from .._ffi import from_c, lib, logger
from ..errors import LatticeError, LatticeLimitError
from .tool import Call, Json, Tool, tidy

HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
STATELESS_REVISIONS = ("2026-07-28",)
MOST_CALLS = 64

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
UNSUPPORTED_REVISION = -32022

_PREFIX = "io.modelcontextprotocol/"


class _Refusal(Exception):
    def __init__(self, code: int, message: str, **data: object) -> None:
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


def failure(code: int, message: str, request_id: object = None) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}


def _is_id(value: object) -> bool:
    return type(value) in (str, int)


def _object(parent: Json, key: str) -> Json:
    value = parent.get(key)
    if not isinstance(value, dict | None):
        raise _Refusal(INVALID_PARAMS, f"`{key}` must be an object")
    return value or {}


def _is_stateless(meta: Json) -> bool:
    revision = meta.get(_PREFIX + "protocolVersion")
    if revision is None or revision in HANDSHAKE_REVISIONS:
        return False
    if revision not in STATELESS_REVISIONS:
        raise _Refusal(
            UNSUPPORTED_REVISION,
            "Unsupported protocol version",
            supported=[*STATELESS_REVISIONS, *HANDSHAKE_REVISIONS],
            requested=revision,
        )
    if not isinstance(meta.get(_PREFIX + "clientCapabilities"), dict):
        raise _Refusal(INVALID_PARAMS, f"`_meta` lacks {_PREFIX}clientCapabilities")
    return True


class Server:
    """Give it each line that arrives. It answers through `send`, in whatever order calls end."""

    def __init__(
        self,
        tools: Iterable[Tool],
        instructions: str,
        new_call: Callable[[Callable[[float, float, str], None]], Call],
        send: Callable[[object], None],
    ) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._about = {"capabilities": {"tools": {}}, "instructions": instructions}
        self._identity = {"name": "lattice", "version": from_c(lib.lattice_version())}
        self._new_call = new_call
        self._send = send
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls: dict[object, tuple[Tool, asyncio.Task[Any]]] = {}

    def receive(self, line: bytes) -> None:
        try:
            message = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError) as cause:
            self._send(failure(PARSE_ERROR, f"the line is not JSON: {cause}"))
            return
        task = asyncio.create_task(self._reply(message))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self) -> None:
        """Answers what has been asked, but for calls that only wait."""
        while self._tasks:
            await asyncio.wait(self._tasks, timeout=0.05)
            for tool, task in self._calls.values():
                if tool.waits:
                    task.cancel()

    async def _reply(self, message: object) -> None:
        reply: object
        if isinstance(message, list) and message:  # Only 2025-03-26 has batches.
            answers = await asyncio.gather(*map(self._answer, message), return_exceptions=True)
            reply = [answer for answer in answers if isinstance(answer, dict)]
        else:
            reply = await self._answer(message)
        if reply:
            self._send(reply)

    async def _answer(self, message: object) -> Json | None:
        if not isinstance(message, dict):
            return failure(INVALID_REQUEST, "a message is a JSON object")
        request_id, method = message.get("id"), message.get("method")
        if method is None and ("result" in message or "error" in message):
            return None
        if message.get("jsonrpc") != "2.0" or not isinstance(method, str):
            known_id = request_id if _is_id(request_id) else None
            return failure(INVALID_REQUEST, 'it needs "jsonrpc": "2.0" and a method', known_id)
        if "id" not in message:
            self._notice(method, message.get("params"))
            return None
        if not _is_id(request_id) or request_id in self._calls:
            return failure(INVALID_REQUEST, "an id is a string or an integer that is not in use")
        try:
            result = await self._serve(request_id, method, _object(message, "params"))
        except _Refusal as refusal:
            return {"jsonrpc": "2.0", "id": request_id, "error": refusal.error}
        except Exception:
            logger.exception("%s failed", method)
            return failure(INTERNAL_ERROR, "the server failed; see its standard error", request_id)
        return {"jsonrpc": "2.0", "id": request_id, "result": result}

    def _notice(self, method: str, params: object) -> None:
        if method == "notifications/cancelled" and isinstance(params, dict):
            request_id = params.get("requestId")
            if _is_id(request_id) and request_id in self._calls:
                self._calls[request_id][1].cancel()

    async def _serve(self, request_id: object, method: str, params: Json) -> Json:
        is_stateless = _is_stateless(_object(params, "_meta")) or method == "server/discover"
        # The tools depend on how this process was started.
        caching = {"ttlMs": 0, "cacheScope": "private"} if is_stateless else {}
        result: Json
        match method:
            case "initialize":
                asked = params.get("protocolVersion")
                revision = asked if asked in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[0]
                return {"protocolVersion": revision, "serverInfo": self._identity, **self._about}
            case "server/discover":
                revisions = [*STATELESS_REVISIONS, *HANDSHAKE_REVISIONS]
                result = {"supportedVersions": revisions, **self._about, **caching}
            case "ping":
                result = {}
            case "tools/list":
                result = {"tools": [tool.describe() for tool in self._tools.values()], **caching}
            case "tools/call":
                result = await self._call_tool(request_id, params)
            case _:
                raise _Refusal(METHOD_NOT_FOUND, f"there is no method {method[:100]!r}")
        if is_stateless:
            result |= {"resultType": "complete", "_meta": {_PREFIX + "serverInfo": self._identity}}
        return result

    async def _call_tool(self, request_id: object, params: Json) -> Json:
        name = str(params.get("name"))
        if not (tool := self._tools.get(name)):
            known = ", ".join(self._tools)
            raise _Refusal(INVALID_PARAMS, f"there is no tool {name[:100]!r}; there are {known}")
        task = asyncio.current_task()
        assert task
        token = _object(params, "_meta").get("progressToken")

        def report_progress(done: float, total: float, text: str) -> None:
            if _is_id(token) and not task.cancelling():
                report = {"progressToken": token, "progress": done, "total": total}
                report["message"] = tidy(text)
                self._send({"jsonrpc": "2.0", "method": "notifications/progress", "params": report})

        try:
            # Waits cannot use up the room of other calls.
            if sum(other.waits == tool.waits for other, _ in self._calls.values()) >= MOST_CALLS:
                raise LatticeLimitError(
                    f"{MOST_CALLS} such calls are under way", "Try again when one has ended."
                )
            self._calls[request_id] = tool, task
            result = await tool.call(self._new_call(report_progress), _object(params, "arguments"))
        except LatticeError as error:
            text = tidy(f"Error ({error.status}): {error}")
            return {"content": [{"type": "text", "text": text}], "isError": True}
        finally:
            self._calls.pop(request_id, None)
        text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
        return {
            "content": [{"type": "text", "text": text}],
            "structuredContent": result,
            "isError": False,
        }
