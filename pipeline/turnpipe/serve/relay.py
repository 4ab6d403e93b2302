"""Turns the events of a reply into a renderer's blocks.

Text and reasoning go out as they come, and so do the arguments of the reply's first call. All else
is written from the finished response, by `_catch_up`. A plain reply is that last step alone.

Clients may run a call as soon as its block closes, so the first call stays open until `Done`, and
what comes after it waits. That way a stream that fails has completed no call.

No event carries opaque state, but a client needs it before the reasoning's block closes. So when
the kind of delta changes, `_catch_up` also runs on what the decoder has read so far. State that
comes later than that goes into a block of its own at the end.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from turnpipe_wire.apis.server_roles import find_role
from turnpipe_wire.decode.signals import CallSlot
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.serve.renderer import Block, Kind, Renderer
from turnpipe_wire.serve.seals import Entry, entry_for, is_vital, seal
from turnpipe_wire.values.events import (
    Done,
    Event,
    ReasoningDelta,
    Restart,
    TextDelta,
    ToolCallDelta,
)
from turnpipe_wire.values.items import (
    Call,
    CustomToolCall,
    HostedToolCall,
    Message,
    OpaqueItem,
    Reasoning,
    ToolCall,
)
from turnpipe_wire.values.response import Finish, LLMResponse
from turnpipe_wire.values.tools import AnyTool, Tool

# Each look at the decoder costs as much as the reply is long, so their number is limited.
_MAX_LOOKS = 256
_PROVIDER_ITEMS = (HostedToolCall, OpaqueItem)


class Relay:
    """*decoded* gives the output that the decoder has read so far. *tools* are the request's."""

    def __init__(
        self,
        renderer: Renderer,
        decoded: Callable[[], Sequence[Any]] = tuple,
        tools: Sequence[AnyTool] = (),
    ) -> None:
        self._renderer = renderer
        self._decoded = decoded
        self._tools = tools
        self._looks = self._raw_blocks = self._hosted_events = 0
        self._sealed: list[Entry] = []
        self._live_call: Block | None = None
        self._held_text: list[str] = []
        self._held_arguments: list[str] = []
        self._may_stream_call = True

    def feed(self, event: Event) -> None:
        renderer = self._renderer
        block = renderer.current
        if type(event) is TextDelta:
            if block and block.kind == "text":
                renderer.write(block, event.text)
            elif self._live_call:
                self._held_text.append(event.text)
            elif event.text:
                self._begin(Block("text"), event.text)
        elif type(event) is ToolCallDelta:
            if event.index == 0 and event.fragment:
                self._on_arguments(event)
        elif type(event) is ReasoningDelta:
            if event.text and block and block.kind == "reasoning":
                renderer.write(block, event.text)
            elif event.text and not self._live_call:
                self._begin(Block("reasoning"), event.text)
        elif type(event) is Done:
            renderer.finish(self.complete(event.response))
        elif type(event) is HostedToolCall:
            if self._is_renderable(event) and not self._live_call:
                self._hosted_events += 1
                self._look(until_hosted=self._hosted_events)
        elif type(event) is Restart:
            if renderer.blocks:
                raise _taken_back("started again")
            self._may_stream_call = True
            self._held_arguments.clear()

    def complete(self, response: LLMResponse) -> LLMResponse:
        """Write all that is missing, and return the response as the renderer should end it."""
        output: list[Any] = list(response.output)
        if self._live_call:
            self._complete_call(self._live_call, response, output)
        if self._held_text and not response.text.startswith(self._shown("text")):
            self._write("text", "".join(self._held_text))  # A stage has rewritten only the deltas.
        self._catch_up(output, final=True)
        self._renderer.close()
        if response.finish is Finish.PAUSE and not self._renderer.has_pauses:
            return replace(response, finish=Finish.LENGTH)  # It must not pass for a whole answer.
        return response

    def _begin(self, block: Block, text: str) -> None:
        self._look()
        self._renderer.open(block)
        self._renderer.write(block, text)

    def _look(self, until_hosted: int | None = None) -> None:
        self._looks += 1
        if self._looks <= _MAX_LOOKS:
            self._catch_up(self._decoded(), final=False, until_hosted=until_hosted)

    def _on_arguments(self, event: ToolCallDelta) -> None:
        block, text, held = self._live_call, event.fragment, self._held_arguments
        # Some servers repeat all of the arguments in each fragment. Only the end can tell.
        first = (block.pieces if block else held)[:2]
        if len(first) == 1 and text.startswith(first[0]):
            self._may_stream_call = False
        # What may be the last brace waits too, so that a call which fails never looks whole.
        if not self._may_stream_call or text.rstrip()[-1:] in "}":
            held.append(text)
            return
        if held:
            text = "".join([*held, text])
            held.clear()
        if block:
            self._renderer.write(block, text)
        elif text.startswith("{") and event.id and self._is_function(event.name):
            self._live_call = Block("call", event.id, event.name)
            self._begin(self._live_call, text)
        else:
            self._may_stream_call = False

    def _is_function(self, name: str) -> bool:
        """A preview does not show whether its call is a plain one, so the tools have to."""
        functions = [tool.name for tool in self._tools if type(tool) is Tool and not tool.options]
        return bool(name) and (name in functions or len(functions) == len(self._tools))

    def _complete_call(self, block: Block, response: LLMResponse, output: list[Any]) -> None:
        """Send the rest of the first call, and put its block in its place in *output*."""
        calls = response.tool_calls
        if not calls and (response.truncated or response.finish is Finish.REFUSAL):
            block.cut = True
            return
        call = next((call for call in calls if call.id == block.id), calls[0] if calls else None)
        if type(call) is ToolCall and call.name == block.name:
            sent, held = block.text, self._held_arguments
            for text in sent + "".join(held), *held[-1:], encode(call.arguments).decode():
                if text.startswith(sent) and _parses_as(text, call.arguments):
                    if rest := text[len(sent) :]:
                        self._renderer.write(block, rest)
                    block.item = call
                    return
        raise _taken_back("changed a tool call")

    def _catch_up(
        self, output: Sequence[Any], final: bool, until_hosted: int | None = None
    ) -> None:
        """Write the items that are not out yet. Before the end, stop where the events have."""
        if not (output := self._renderable(output)):
            return
        with_state = [item for item in output if type(item) is not Message and item.opaque]
        layout = [entry_for(item, find_role) for item in output] if with_state else []
        shown_text, shown_reasoning = _Shown(self._shown("text")), _Shown(self._shown("reasoning"))
        raw_blocks = hosted = agreed = 0
        for index, item in enumerate(output):
            if type(item) is Reasoning:
                rest = shown_reasoning.rest_of(item.text)
                if rest != "" and not final:
                    return
                self._write("reasoning", rest)
                if layout and (index + 1 == len(layout) or layout[index + 1].kind != "reasoning"):
                    agreed = self._seal(layout, agreed, index)
            elif type(item) is Message and not item.refusal:
                rest = shown_text.rest_of(item.text)
                if rest != "" and not final:
                    return
                self._write("text", rest)
                block = self._renderer.current
                if block and block.kind == "text" and block.text == item.text:
                    block.item = item
                    if final:
                        self._renderer.close()
            elif type(item) in _PROVIDER_ITEMS:
                raw_blocks, hosted = raw_blocks + 1, hosted + (type(item) is HostedToolCall)
                if raw_blocks > self._raw_blocks:
                    self._raw_blocks = raw_blocks
                    self._renderer.open(Block("raw", item=item))
                if hosted == until_hosted:
                    return
            elif not final:
                return
            elif type(item) is Message:
                self._write("refusal", item.text)
            elif not (self._live_call and self._live_call.item is item):
                self._write_call(item)
        if final and layout:
            self._seal(layout, agreed, len(layout) - 1)

    def _renderable(self, output: Sequence[Any]) -> list[Any]:
        """Another API's own items cannot be shown, nor the reasoning bound to them replayed."""
        kept: list[Any] = []
        for item in output:
            if type(item) not in _PROVIDER_ITEMS or self._is_renderable(item):
                if type(item) is not Message or item.content:
                    kept.append(item)
            elif item.opaque and item.opaque.bound_to and kept and type(kept[-1]) is Reasoning:
                kept[-1] = Reasoning(kept[-1].text)
        return kept

    def _is_renderable(self, item: HostedToolCall | OpaqueItem) -> bool:
        return self._renderer.has_raw_blocks and bool(self._renderer.own_state(item))

    def _seal(self, layout: list[Entry], start: int, index: int) -> int:
        """Give the client what it lacks of the layout, up to the next reasoning after *index*.

        Its copy is known to be right before *start*. Return how far it is right afterwards.
        """
        end, sealed = index + 1, self._sealed
        while end < len(layout) and layout[end].kind != "reasoning":
            end += 1
        while start < min(end, len(sealed)) and layout[start] == sealed[start]:
            start += 1
        vital = [entry for entry in layout[start:end] if is_vital(entry, find_role)]
        if all(entry in sealed[start:] for entry in vital):
            return start
        sealed[start:] = layout[start:end]
        renderer = self._renderer
        text = seal(renderer.labels.id[-8:], start, layout[start:end])
        if renderer.current and renderer.current.kind == "reasoning":
            renderer.current.seal = text
        else:
            renderer.open(Block("reasoning", seal=text))
        renderer.close()
        return end

    def _shown(self, kind: Kind) -> str:
        pieces = []
        for block in self._renderer.blocks:
            if block.kind == kind:
                pieces += block.pieces
        return "".join(pieces)

    def _write(self, kind: Kind, text: str | None) -> None:
        if text:
            if not ((block := self._renderer.current) and block.kind == kind):
                self._renderer.open(block := Block(kind))
            self._renderer.write(block, text)

    def _write_call(self, call: Call | CallSlot) -> None:
        assert not isinstance(call, CallSlot)
        renderer = self._renderer
        if "type" in renderer.own_state(call):  # It is a call of the provider's own tool.
            renderer.open(Block("raw", item=call))
        elif type(call) is CustomToolCall and renderer.has_custom_calls:
            renderer.open(block := Block("custom_call", call.id, call.name, call))
            renderer.write(block, call.input)
        else:
            renderer.open(block := Block("call", call.id, call.name, call))
            renderer.write(block, encode(call.arguments).decode())


class _Shown(msgspec.Struct):
    """The text that has gone out, to be matched against a reply's items in their order."""

    _text: str
    _position: int = 0

    def rest_of(self, text: str) -> str | None:
        """Return what has not gone out of the next item's *text*, or None if that differs."""
        out = self._text[self._position : self._position + len(text)]
        self._position += len(text)
        return text[len(out) :] if text.startswith(out) else None


def _parses_as(text: str, arguments: dict[str, Any]) -> bool:
    try:
        return bool(msgspec.json.decode(text) == arguments)
    except (ValueError, RecursionError):
        return False


def _taken_back(what: str) -> ProviderError:
    return ProviderError(
        f"the reply {what} after part of it was sent", status=200, code="retracted"
    )
