"""Runs one call through the tool stages. Whatever goes wrong with it becomes an error result."""

import asyncio
import inspect
import logging
import threading
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from time import monotonic
from typing import Any, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import anyio
import msgspec

from turnpipe_stages.chain import Chain
from turnpipe_stages.output.validate import Validate
from turnpipe_stages.resilience.recovery import chain_and_backups
from turnpipe_stages.tasks import Tasks
from turnpipe_stages.telemetry import active_providers
from turnpipe_wire.errors import Pause, RequestError
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.jsonio import encode
from turnpipe_wire.schema.parse import as_schema_means
from turnpipe_wire.schema.signature import Signature, signature_of
from turnpipe_wire.values.base import Value
from turnpipe_wire.values.items import Call, ToolCall, ToolResult
from turnpipe_wire.values.tools import AnyTool, Tool, handler_input

from .results import BLOT, as_result, without_keys

log = logging.getLogger("turnpipe")

T = TypeVar("T")

# A typed function, or a tool with a handler that takes the arguments' dict (or a custom input).
ToolFunction: TypeAlias = Callable[..., Any] | tuple[AnyTool, Callable[[Any], Any]]
RunCall: TypeAlias = Callable[[Call], Awaitable[ToolResult]]
# It takes a call and `run`, the rest of the stages with the tool at their end.
ToolStage: TypeAlias = Callable[[Any, RunCall], Awaitable[ToolResult] | ToolResult]

_PAUSED_LATE = "The tool ran, but the run was then paused, and its result was withheld."
_HOLDS_BLOT = (
    f"This call was not run, because its arguments hold {BLOT}. That text stands for a secret "
    "that you cannot see, and writing it would destroy the secret. Leave that part as it is."
)


class Offer(Value, frozen=True):
    """What the loop needs to know of the tools and the LLM, which may be in another process."""

    tools: tuple[AnyTool, ...]
    typed_functions: tuple[str, ...] = ()
    takes_schema_with_tools: bool = True
    stage_adds_schema: bool = False


class CallOutcome(Value, frozen=True):
    """A call's result. `still_running` says that its thread was left before it had ended."""

    result: ToolResult
    still_running: bool = False


class _BadCallError(Exception):
    """The model's mistake, not the tool's."""


class Toolbox:
    def __init__(
        self, chain: Chain, functions: Iterable[ToolFunction], stages: Iterable[ToolStage]
    ) -> None:
        if not isinstance(functions, Iterable):
            raise RequestError("the functions are a list, such as [get_weather]")
        if not isinstance(stages, Iterable) or not all(map(callable, stages := tuple(stages))):
            raise RequestError("tool_stages is a list of functions that take (call, run)")
        self.stages = stages
        self._credentials = [each.client.credentials for each in chain_and_backups(chain)]
        self._chain = chain
        self._knows_keys = chain.client.credentials.are_static
        self._handlers: dict[str, tuple[AnyTool, Callable[..., Any], Signature | None]] = {}
        for function in functions:
            tool, handler, signature = _described_function(function)
            if tool.name in self._handlers:
                raise RequestError(f"two functions are named {tool.name!r}")
            self._handlers[tool.name] = tool, handler, signature
        self.offer = Offer(
            tuple([tool for tool, _, _ in self._handlers.values()]),
            tuple([name for name, (_, _, signature) in self._handlers.items() if signature]),
            chain.client.target.profile.schema_with_tools == "works",
            any(isinstance(stage, Validate) for stage in chain.stages),
        )

    def known_keys(self) -> set[str]:
        """Return the keys of the LLM and of its backups."""
        return {key for credentials in self._credentials for key in credentials.known_keys()}

    async def learn_keys(self) -> None:
        """Call this before a tool that no model call precedes.

        A key that a function supplies is known, and so blotted, only once it has signed a request.
        """
        if not self._knows_keys:
            client = self._chain.client
            unsent = HttpRequest("POST", client.target.base_url, {}, b"")
            await client.credentials.sign(
                unsent, self._chain.info.model, monotonic() + client.timeout
            )
            self._knows_keys = True

    def bind(self, call: Call) -> Callable[[], Any]:
        """Return the call's function, with its arguments applied."""
        name, arguments = call.name, call.arguments
        if isinstance(call, ToolCall):
            name, arguments = handler_input(call)
        if name not in self._handlers:
            known = ", ".join(self._handlers)
            raise _BadCallError(f"There is no tool {call.name!r}. The tools are: {known}.")
        if BLOT.encode() in (as_json := encode(arguments)):
            raise _BadCallError(_HOLDS_BLOT)
        tool, function, signature = self._handlers[name]
        if not isinstance(call, ToolCall):
            return partial(function, call.input)
        if signature is None:
            copy = msgspec.json.decode(as_json)  # A handler must not be able to change the history.
            schema = tool.parameters if type(tool) is Tool else None
            return partial(function, as_schema_means(copy, schema) if schema else copy)
        try:
            return partial(function, **signature.validate(arguments))
        except ValueError as error:
            raise _BadCallError(f"Invalid arguments for {call.name}: {error}") from None


class CallRun:
    """One call, on its way through the stages to its tool. It runs as one of *tasks*."""

    def __init__(
        self,
        toolbox: Toolbox,
        tasks: Tasks[Any],
        timeout: float | None,
        stages: Iterable[ToolStage],
    ) -> None:
        self._toolbox = toolbox
        self._tasks = tasks
        self._timeout = timeout
        self._stages = tuple(stages)
        self._still_running = False
        self._nested_pause: Pause | None = None
        # A stage may rewrite a call, so each that succeeded is here in every form that it had.
        self._succeeded: list[Call] = []
        self._paused_late = False

    async def outcome(self, call: Call) -> CallOutcome:
        """Raises only a `Pause`, a cancellation of the run, or the user's Ctrl-C."""
        cancellation = anyio.get_cancelled_exc_class()
        try:
            result = await self._run_from(0, call)
        except asyncio.CancelledError:
            if self._tasks.cancelled:
                raise
            result = ToolResult(call.id, "The tool was cancelled.", is_error=True)
        except KeyboardInterrupt as error:
            if threading.current_thread() is threading.main_thread():  # No other gets signals.
                raise
            result = self._failure(call, error)
        except (GeneratorExit, cancellation):
            raise
        except BaseException as error:
            if isinstance(error, Pause) and error is not self._nested_pause:
                raise
            result = self._failure(call, error)
        return CallOutcome(result, self._still_running)

    def outcome_after_pause(self, call: Call) -> CallOutcome | None:
        """Return None if the call can stay open. One whose tool has run must not run again.

        Its real result is not used, because the stages that it has not passed may censor it.
        """
        if not self._paused_late:
            return None
        return CallOutcome(ToolResult(call.id, _PAUSED_LATE, is_error=True))

    async def _run_from(self, depth: int, call: Call) -> ToolResult:
        if depth == len(self._stages):
            with _span(call):
                result = self._result(call, await self._run_tool(self._toolbox.bind(call)))
            if not result.is_error:
                self._succeeded.append(call)
            return result
        earlier = len(self._succeeded)
        try:
            value: Any = self._stages[depth](call, partial(self._run_from, depth + 1))
            if inspect.isawaitable(value):
                value = await value
        except Pause:
            self._paused_late |= call in self._succeeded
            raise
        if len(self._succeeded) > earlier:
            self._succeeded.append(call)
        if value is None:
            raise TypeError("a tool stage must return a ToolResult, as `await run(call)` does")
        return self._result(call, value)

    async def _run_tool(self, bound: Callable[[], Any]) -> Any:
        if self._timeout is None:
            return await self._value_of(bound)
        async with Tasks[Any]() as tasks:
            tasks.start(partial(self._value_of, bound))
            with anyio.move_on_after(self._timeout):
                return (await tasks.next_finished()).result()
        fate = "may still be running" if self._still_running else "was cancelled"
        raise TimeoutError(f"the tool timed out after {self._timeout:g} s, and {fate}")

    async def _value_of(self, bound: Callable[[], Any]) -> Any:
        try:
            value = bound() if inspect.iscoroutinefunction(bound) else await self._in_thread(bound)
            if inspect.isawaitable(value):
                value = await value
            if isinstance(value, AsyncIterator):
                return [entry async for entry in value]
            if isinstance(value, Iterator):
                return await self._in_thread(partial(list, value))
            return value
        except Pause as pause:
            if hasattr(pause, "history"):
                # It ended a run inside the tool. To resume this run would start that one afresh.
                self._nested_pause = pause
            raise

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        try:
            return await in_thread(function)
        except anyio.get_cancelled_exc_class():
            self._still_running = True
            raise

    def _result(self, call: Call, value: Any) -> ToolResult:
        return without_keys(as_result(call.id, value), self._toolbox.known_keys())

    def _failure(self, call: Call, error: BaseException) -> ToolResult:
        if isinstance(error, _BadCallError):
            text = str(error)
        elif error is self._nested_pause:
            text = "Pause: a run inside this tool stopped for an approval that it cannot get."
        else:
            text = _error_text(error)
            if log.isEnabledFor(logging.INFO):
                trace = self._result(call, "".join(traceback.format_exception(error))).content
                log.info("the tool %r raised\n%s", call.name, trace)
        return msgspec.structs.replace(self._result(call, text), is_error=True)


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run a sync function off the event loop. A cancellation does not wait for it.

    It has a limiter of its own, since tools that wait for nested runs would use up a shared one.
    """
    return await anyio.to_thread.run_sync(
        function, *arguments, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
    )


_tools: WeakKeyDictionary[Signature, Tool] = WeakKeyDictionary()


def _described_function(function: Any) -> tuple[AnyTool, Callable[..., Any], Signature | None]:
    if callable(function):
        signature = signature_of(function)
        if (tool := _tools.get(signature)) is None:
            tool = _tools[signature] = Tool(signature.name, signature.description, signature.schema)
        return tool, function, signature
    match function:
        case (given, handler) if isinstance(given, AnyTool) and callable(handler):
            return given, handler, None
    raise RequestError(f"{function!r} is neither a function nor a (Tool, handler) pair")


def _error_text(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):  # Its own text only counts what is inside it.
        return "\n".join(map(_error_text, error.exceptions))
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:  # Its own `__str__` is broken.
        return type(error).__name__


def _span(call: Call) -> AbstractContextManager[None]:
    if (providers := active_providers()) is None:
        return nullcontext()
    from turnpipe_stages.telemetry.otel import instruments, observed_tool

    return observed_tool(call, instruments(*providers))
