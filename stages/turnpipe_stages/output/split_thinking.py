"""Turns a leading `<think>…</think>` in the text into reasoning."""

from collections.abc import AsyncIterator
from typing import Literal

from msgspec.structs import replace

from turnpipe_stages.chain import Send
from turnpipe_stages.resilience.recovery import FINAL
from turnpipe_wire.errors import ProviderError
from turnpipe_wire.values.events import Done, Event, ReasoningDelta, Restart, TextDelta
from turnpipe_wire.values.items import Message, OutputItem, Reasoning
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import LLMResponse


class SplitThinking:
    """A stage that turns a leading `<think>…</think>` in the answer into reasoning.

    It is for servers that have no reasoning parser. White space around the block is dropped.
    """

    def __init__(self, tag: str = "think") -> None:
        self._tag = tag

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        splitter = _Splitter(self._tag)
        try:
            async for event in send(request):
                if type(event) is TextDelta and splitter.place != "answer":
                    for delta in splitter.feed(event.text):
                        yield delta
                    continue
                if type(event) is Restart:
                    splitter = _Splitter(self._tag)
                elif type(event) in FINAL:
                    for delta in splitter.flush():
                        yield delta
                yield Done(self._rewritten(event.response)) if type(event) is Done else event
        except ProviderError as error:
            error.partial = error.partial and self._rewritten(error.partial)
            raise

    def _rewritten(self, response: LLMResponse) -> LLMResponse:
        splitter = _Splitter(self._tag)
        texts = [item for item in response.output if isinstance(item, Message) and not item.refusal]
        output: list[OutputItem] = []
        for item in response.output:
            if not isinstance(item, Message) or item.refusal or splitter.place == "answer":
                output.append(item)
                continue
            deltas = splitter.feed(item.text) + (splitter.flush() if item is texts[-1] else [])
            if thought := "".join([d.text for d in deltas if isinstance(d, ReasoningDelta)]):
                output.append(Reasoning(thought))
            if text := "".join([d.text for d in deltas if isinstance(d, TextDelta)]):
                output.append(item if text == item.text else replace(item, content=text))
        return replace(response, output=output)


class _Splitter:
    """Holds back only what may turn out to be part of a tag."""

    def __init__(self, tag: str) -> None:
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self.place: Literal["start", "thinking", "gap", "answer"] = "start"
        self._blank: list[str] = []
        self._held = ""

    def feed(self, text: str) -> list[TextDelta | ReasoningDelta]:
        text, self._held = self._held + text, ""
        thought = ""
        if self.place == "start":
            rest = text.lstrip()
            self._blank.append(text[: len(text) - len(rest)])
            if rest.startswith(self._opening):
                self.place, text = "thinking", rest[len(self._opening) :]
            elif self._opening.startswith(rest):
                self._held, text = rest, ""
            else:
                self.place, text = "answer", "".join(self._blank) + rest
        if self.place == "thinking":
            thought, closed, text = text.partition(self._closing)
            if closed:
                self.place = "gap"
            elif (start := thought.rfind("<")) >= 0 and self._closing.startswith(thought[start:]):
                thought, self._held = thought[:start], thought[start:]
        if self.place == "gap" and (text := text.lstrip()):
            self.place = "answer"
        deltas: list[TextDelta | ReasoningDelta] = [ReasoningDelta(thought), TextDelta(text)]
        return [delta for delta in deltas if delta.text]

    def flush(self) -> list[TextDelta | ReasoningDelta]:
        place, held, self.place, self._held = self.place, self._held, "answer", ""
        if place == "start" and (text := "".join(self._blank) + held):
            return [TextDelta(text)]
        return [ReasoningDelta(held)] if held else []
