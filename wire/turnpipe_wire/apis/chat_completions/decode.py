"""Chat Completions chunks and bodies as signals."""

from typing import Any, Literal

import msgspec

from turnpipe_wire.apis.openai_shared import citation
from turnpipe_wire.decode.decoder import Decoder, malformed, member, text_or_none
from turnpipe_wire.decode.signals import BrokenCall, CallFragment, CallSlot, End, UsageReport
from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.errors.classify import error_as_finish, error_in_reply
from turnpipe_wire.values.events import ReasoningDelta, TextDelta
from turnpipe_wire.values.items import Citation, Message, Opaque, OutputItem, Reasoning

from .chunks import Call, Choice, Chunk, Delta, Function
from .reasoning import reasoning_state

MAX_ID_LENGTH = 40

_LENGTH = {
    "length",
    "model_length",
    "max_tokens",
    "max_output_tokens",
    "model_context_window_exceeded",
}
_REFUSAL = {"content_filter", "sensitive", "refusal", "safety", "recitation", "prohibited_content"}
_FAILURE = {"error", "abort", "network_error", "insufficient_system_resource"}


class ChatDecoder(Decoder[Chunk]):
    event_parser = msgspec.json.Decoder(Chunk)
    terminal_signal = (
        "a finish_reason (if this server never sends one, set the profile option "
        "accept_done_without_finish)"
    )

    def __init__(self, origin: str, accept_done: bool) -> None:
        super().__init__(origin)
        self._accept_done = accept_done
        self._choice: int | None = None
        self._by_message = False
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._citations: list[Citation] = []
        self._reasoning: list[str] = []
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []
        self._extra_content: Any = None
        self._usage: Any = None
        self._finish: str | None = None
        self._native_finish = ""

    def reads(self, event_type: str) -> bool:
        return event_type in ("message", "error", "chat.completion.chunk")

    def on_done_marker(self) -> None:
        self.closed = True
        self.whole = self.whole or (self._accept_done and self._choice is not None)

    def on_event(self, event: Chunk, data: bytes) -> None:
        if event.error or event.object == "error" or event.type == "error":
            raise error_in_reply(data)
        for choice in event.choices or ():
            if choice.index != self._choice and not self._is_first(choice):
                continue
            if (delta := choice.delta) is not None:
                self._on_delta(delta, whole=False)
            if choice.message is not None:
                self._on_message(choice.message)
            if choice.finish_reason or choice.error:
                self._on_finish(choice)
        if self._choice is None and event.choices:
            self._choice = 0
        if not self.model:
            self.model, self.id = text_or_none(event.model), text_or_none(event.id)
        if event.usage or event.x_groq:
            self._on_usage(event.usage or member(event.x_groq, "usage"))

    def on_body(self, data: bytes) -> None:
        body: Chunk = self.parse(data, self.event_parser)
        for choice in body.choices or ():
            choice.delta = None if choice.message else choice.delta
        self.on_event(body, data)
        if not any(choice.message or choice.delta for choice in body.choices or ()):
            if not self.whole:
                raise self.lacks("choices", data)
            if self._reason() == "stop":
                raise malformed("its choice has no message")
        self.whole = True

    def output(self) -> list[OutputItem | CallSlot | BrokenCall]:
        output: list[OutputItem | CallSlot | BrokenCall] = []
        if self._reasoning or self._details or self._extra_content:
            state = reasoning_state(self._reasoning_field, self._details, self._extra_content)
            output.append(Reasoning("".join(self._reasoning), Opaque(self.origin, state)))
        if self._text:
            output.append(Message("assistant", "".join(self._text), tuple(self._citations)))
        if self._refusal:
            output.append(Message("assistant", "".join(self._refusal), refusal=True))
        return output

    def end(self) -> End:
        return End(self.output(), self._reason(), self._finish)

    def _is_first(self, choice: Choice) -> bool:
        """Only one choice is the reply, should `extra` have asked for more."""
        if self._choice is None:
            self._choice = choice.index
        return choice.index in (None, self._choice)

    def _on_message(self, message: Delta) -> None:
        """Beside deltas that have output, a message only repeats them."""
        if self._by_message or not (
            self._text or self._reasoning or self._refusal or self.has_calls
        ):
            self._on_delta(message, whole=True)
            self._by_message = bool(self._text or self._reasoning or self.has_calls)

    def _on_delta(self, delta: Delta, whole: bool) -> None:
        if delta.reasoning_content:
            self._on_reasoning(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._on_reasoning(delta.reasoning, "reasoning")
        if delta.reasoning_details:
            self._on_details(delta.reasoning_details)
        if content := delta.content:
            if isinstance(content, str):
                self._text.append(content)
                self.events.append(TextDelta(content))
            else:
                self._on_parts(content)
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._on_call(call, whole)
        elif (legacy := delta.function_call) and (legacy.name or legacy.arguments):
            self._on_call(Call(function=legacy), whole)
        if delta.refusal:
            self._refusal.append(delta.refusal)
            self.active = True
        if delta.annotations and isinstance(delta.annotations, list):
            cited = [member(note, "url_citation") or note for note in delta.annotations]
            self._citations += [citation(note, 0) for note in cited if member(note, "url")]
        if delta.extra_content:
            self._extra_content = delta.extra_content

    def _on_reasoning(self, text: str, field: str | None) -> None:
        self._reasoning_field = field
        self._reasoning.append(text)
        self.events.append(ReasoningDelta(text))

    def _on_details(self, details: list[dict[str, Any]]) -> None:
        self._details += details
        self.active = True
        if self._reasoning_field is None:  # Else they only repeat that field.
            for detail in details:
                if text := text_or_none(detail.get("text") or detail.get("summary")):
                    self._on_reasoning(text, None)

    def _on_parts(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                if thinking := _text_in(part.get("thinking")):
                    self._on_reasoning(thinking, "content")
            elif part.get("type") == "refusal":
                self._on_delta(Delta(refusal=_text_in(part.get("refusal"))), whole=False)
            elif part.get("type", "text") in ("text", "output_text"):
                self._on_delta(Delta(content=_text_in(part.get("text"))), whole=False)

    def _on_call(self, call: Call, whole: bool) -> None:
        self.has_calls = True
        function = call.function or Function()
        fragment = CallFragment(call.index, "", call.id, function.name, whole)
        if call.custom and not function.name and (call.custom.name or call.custom.input):
            fragment.text, fragment.name = call.custom.input or "", call.custom.name
            fragment.custom = True
        else:
            text = function.arguments
            fragment.text = text if type(text) is str else self.arguments_text(text)
        if call.extra_content:
            fragment.opaque = Opaque(self.origin, {"extra_content": call.extra_content})
        elif fragment.custom or (call.id and len(call.id) > MAX_ID_LENGTH):
            fragment.opaque = Opaque(self.origin, {})  # Only this server takes it back as it is.
        self.events.append(fragment)

    def _on_finish(self, choice: Choice) -> None:
        reason = (choice.finish_reason or "").lower()
        if choice.error:
            raise error_in_reply({"error": choice.error})
        if reason in _FAILURE:
            raise error_as_finish(reason)
        if reason == "malformed_function_call":
            raise InvalidOutputError("the model wrote a tool call that does not parse", code=reason)
        # Some gateways follow the real reason with a routine "stop".
        known = self._reason() if self._finish else None
        if known is None or (known == "stop" and reason != "stop") or reason in _REFUSAL:
            self._finish = choice.finish_reason
            self._native_finish = text_or_none(choice.native_finish_reason) or ""
            self.active = not self.whole
            self.whole = True

    def _on_usage(self, usage: Any) -> None:
        if not isinstance(usage, dict) or usage == self._usage:
            return
        self._usage, self.active = usage, True
        prompt = usage.get("prompt_tokens_details")
        report = UsageReport(
            input=usage.get("prompt_tokens"),
            output=usage.get("completion_tokens"),
            cached=member(prompt, "cached_tokens")
            or usage.get("prompt_cache_hit_tokens")
            or usage.get("num_cached_tokens")
            or usage.get("cached_tokens"),
            cache_write=member(prompt, "cache_write_tokens")
            or member(prompt, "cache_creation_input_tokens"),
            reasoning=member(usage.get("completion_tokens_details"), "reasoning_tokens")
            or usage.get("reasoning_tokens"),
            total=usage.get("total_tokens"),
        )
        self.reports.append(report)

    def _reason(self) -> Literal["stop", "length", "refusal"]:
        reason = (self._finish or "").lower()
        if self._refusal or reason in _REFUSAL:
            return "refusal"
        return "length" if reason in _LENGTH or self._native_finish.lower() in _LENGTH else "stop"


def _text_in(value: Any) -> str:
    if isinstance(value, list):
        return "".join([_text_in(member(part, "text")) for part in value])
    if value is not None and not isinstance(value, str):
        raise malformed("a content part's text is not a string")
    return value or ""
