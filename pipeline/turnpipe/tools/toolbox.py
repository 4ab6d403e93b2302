"""Runs a model's calls. Whatever goes wrong with one becomes an error result."""

import inspect
import logging
import re
from collections.abc import (
    AsyncIterator,
    Callable,
    ItemsView,
    Iterable,
    Iterator,
    KeysView,
    ValuesView,
)
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeAlias

import anyio
import msgspec

from turnpipe_stages.telemetry import active_providers
from turnpipe_wire.errors import RequestError
from turnpipe_wire.lenient import replace_surrogates
from turnpipe_wire.schema.signature import Signature, signature_of
from turnpipe_wire.values.items import Call, Content, Part, ToolCall, ToolResult
from turnpipe_wire.values.media import Media
from turnpipe_wire.values.tools import CustomTool, Tool

log = logging.getLogger("turnpipe")

# A typed function, or a tool with a handler that takes the arguments' dict (or a custom input).
ToolFunction: TypeAlias = Callable[..., Any] | tuple[Tool | CustomTool, Callable[[Any], Any]]


class _BadCallError(Exception):
    """The model's mistake, not the tool's."""


class Toolbox:
    def __init__(self, functions: Iterable[ToolFunction]) -> None:
        if not isinstance(functions, Iterable):
            raise RequestError("the functions are a list, such as [get_weather]")
        self.tools: list[Tool | CustomTool] = []
        self._handlers: dict[str, tuple[Callable[..., Any], Signature | None]] = {}
        for function in functions:
            signature = None
            if isinstance(function, tuple):
                tool, function = function
            elif callable(function):
                signature = signature_of(function)
                tool = Tool(signature.name, signature.description, signature.schema)
            else:
                raise RequestError(f"{function!r} is neither a function nor a (Tool, handler) pair")
            if tool.name in self._handlers:
                raise RequestError(f"two functions are named {tool.name!r}")
            self.tools.append(tool)
            self._handlers[tool.name] = function, signature

    async def run(self, call: Call) -> ToolResult:
        try:
            with _span(call):
                value = await _called(self._bound(call))
                if isinstance(value, ToolResult):
                    return msgspec.structs.replace(value, call_id=call.id)
                return ToolResult(call.id, _content(value))
        except _BadCallError as error:
            return ToolResult(call.id, str(error), is_error=True)
        except Exception as error:
            log.info("the tool %r raised", call.name, exc_info=True)
            return ToolResult(
                call.id, replace_surrogates(f"{type(error).__name__}: {error}"), is_error=True
            )

    def _bound(self, call: Call) -> Callable[[], Any]:
        if call.name not in self._handlers:
            known = ", ".join(self._handlers)
            raise _BadCallError(f"There is no tool {call.name!r}. The tools are: {known}.")
        function, signature = self._handlers[call.name]
        if not isinstance(call, ToolCall):
            return partial(function, call.input)
        if signature is None:  # A copy, as a handler that changed it would change the history.
            return partial(function, msgspec.to_builtins(call.arguments))
        try:
            return partial(function, **signature.validate(call.arguments))
        except ValueError as error:
            raise _BadCallError(f"Invalid arguments for {call.name}: {error}") from None


async def _called(bound: Callable[[], Any]) -> Any:
    """A sync function runs in a thread, so that it blocks neither the loop nor the other calls."""
    is_async = inspect.iscoroutinefunction(bound)
    value = bound() if is_async else await anyio.to_thread.run_sync(bound)
    if inspect.isawaitable(value):
        value = await value
    if isinstance(value, AsyncIterator):
        return [entry async for entry in value]
    return await anyio.to_thread.run_sync(list, value) if isinstance(value, Iterator) else value


def _content(value: Any) -> Content:
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(p, Media) for p in parts) and all(isinstance(p, Part) for p in parts):
        return parts
    if isinstance(value, str):
        return replace_surrogates(value)
    return msgspec.json.encode(replace_surrogates(value), enc_hook=_plain).decode()


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Iterator | KeysView | ValuesView | ItemsView):
        return list(value)
    if re.fullmatch(r"<.* at 0x\w+>", text := str(value)):  # An address tells the model nothing.
        raise TypeError(f"the tool ran, but its {type(value).__name__} has no JSON or text")
    return text


def _span(call: Call) -> AbstractContextManager[None]:
    if (providers := active_providers()) is None:
        return nullcontext()
    from turnpipe_stages.telemetry.otel import instruments, observed_tool

    return observed_tool(call, instruments(*providers))
