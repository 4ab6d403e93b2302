"""Chat Completions chunks and bodies as wire events."""

from typing import Any

import msgspec

from turnpipe_wire.apis.openai_logprobs import LogprobReader
from turnpipe_wire.apis.openai_shared import citation
from turnpipe_wire.decode.decoder import (
    Decoder,
    Raw,
    member,
    name_lines,
    object_or_empty,
    text_or_none,
)
from turnpipe_wire.decode.signals import CallFragment, DraftItem, Reason, ReplyEnd
from turnpipe_wire.errors.classify import error_in_reply, malformed
from turnpipe_wire.servers.finish_reasons import meaning_of
from turnpipe_wire.values.events import ReasoningDelta, TextDelta
from turnpipe_wire.values.items import Citation, Message, Opaque, Reasoning
from turnpipe_wire.values.response import TokenLogprob

from .chunks import Call, Choice, Chunk, Delta, Function, PlainChunk, PlainDelta
from .reasoning import reasoning_state

MAX_ID_LENGTH = 40


class ChatDecoder(Decoder[Chunk]):
    event_parser = msgspec.json.Decoder(Chunk)
    delta_parser = msgspec.json.Decoder(PlainChunk)
    delta_lines = name_lines("message", "chat.completion.chunk")
    terminal_signal = (
        "a finish_reason (if this server never sends one, set the profile option "
        "accept_done_without_finish)"
    )

    def __init__(self, issuer: str, accept_done: bool) -> None:
        super().__init__(issuer)
        self._accept_done = accept_done
        self._choice: int | None = None
        self._by_message = self._has_calls = False
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._citations: list[Citation] = []
        self._reasoning: list[str] = []
        self._reasoning_field: str | None = None
        self._details: list[dict[str, Any]] = []
        self._extra_content: Any = None
        self._logprobs: list[TokenLogprob] = []
        self._logprob_reader: LogprobReader | None = None
        self._usage: Any = None
        self._finish: str | None = None
        self._native_finish: str | None = None

    def reads(self, event_type: str) -> bool:
        return event_type in ("message", "error", "chat.completion.chunk")

    def on_done_marker(self) -> None:
        if self._accept_done and self._choice is not None:
            self.state = "complete"
        super().on_done_marker()

    def on_plain_delta(self, chunk: PlainChunk) -> None:
        choice = chunk.choices[0]
        if choice.index == self._choice or self._is_first(choice.index):
            delta = choice.delta
            if delta.content or delta.reasoning_content or delta.reasoning:
                self._on_text(delta)
            if calls := delta.tool_calls:
                self._has_calls = True
                self.events.append(CallFragment(calls[0].index, calls[0].function.arguments))
        if not self.model or self._choice is None:
            self._on_labels(chunk)

    def on_event(self, event: Chunk, data: bytes) -> bool:
        # Usage comes first, because the reply is billed even if this chunk fails it.
        usage = event.usage or (event.x_groq and member(event.x_groq, "usage"))
        progressed = type(usage) is dict and usage != self._usage
        if progressed:
            self._on_usage(usage)
        if event.error or event.object == "error" or event.type == "error":
            raise error_in_reply(data)
        is_kept = False
        for choice in event.choices or ():
            if choice.index != self._choice and not self._is_first(choice.index):
                continue
            if (delta := choice.delta) is not None:
                self._on_delta(delta, whole=False)
                progressed |= bool(delta.refusal or delta.reasoning_details)
                is_kept |= _holds_more_than_deltas(delta)
            if choice.message is not None:
                self._on_message(choice.message)
                is_kept |= _holds_more_than_deltas(choice.message)
            if choice.logprobs:
                self._logprob_reader = self._logprob_reader or LogprobReader()
                self._logprobs += self._logprob_reader.read(member(choice.logprobs, "content"))
            if choice.finish_reason or choice.error:
                progressed |= self.state == "reading"
                self._on_finish(choice)
        if is_kept:
            self.count_as_kept(data)
        self._on_labels(event)
        return progressed

    def on_body(self, data: bytes) -> None:
        body: Chunk = self.parse(data, self.event_parser)
        has_message = False
        for choice in body.choices or ():
            choice.delta = None if choice.message else choice.delta
            has_message = has_message or bool(choice.message or choice.delta)
        self.on_event(body, data)
        if not has_message:
            if self.state == "reading":
                raise self.missing_field_error("choices", data)
            if self._reason() == "stop":
                raise malformed("its choice has no message")
        self.state = "complete"

    def output(self) -> list[DraftItem]:
        output: list[DraftItem] = []
        if self._reasoning or self._details or self._extra_content:
            state = reasoning_state(self._reasoning_field, self._details, self._extra_content)
            output.append(Reasoning("".join(self._reasoning), Opaque(self.issuer, state)))
        if self._text:
            output.append(Message("assistant", "".join(self._text), tuple(self._citations)))
        if self._refusal:
            output.append(Message("assistant", "".join(self._refusal), refusal=True))
        return output

    def end(self) -> ReplyEnd:
        return ReplyEnd(self.output(), self._reason(), self._finish, tuple(self._logprobs))

    def _is_first(self, index: int | None) -> bool:
        """Only one choice is the reply, should `extra` have asked for more."""
        if self._choice is None:
            self._choice = index
        return index in (None, self._choice)

    def _on_labels(self, chunk: Chunk | PlainChunk) -> None:
        if self._choice is None and chunk.choices:
            self._choice = 0
        if not self.model:
            self.model, self.id = text_or_none(chunk.model), text_or_none(chunk.id)
        if chunk.system_fingerprint:
            self.fingerprint = text_or_none(chunk.system_fingerprint)
        if chunk.service_tier:
            self.tally.note_service_tier(chunk.service_tier)

    def _on_message(self, message: Delta) -> None:
        """Beside deltas that have output, a message only repeats them."""
        if self._by_message or not (
            self._text or self._reasoning or self._refusal or self._has_calls
        ):
            self._on_delta(message, whole=True)
            self._by_message = bool(self._text or self._reasoning or self._has_calls)

    def _on_text(self, delta: Delta | PlainDelta) -> None:
        if delta.reasoning_content:
            self._on_reasoning(delta.reasoning_content, "reasoning_content")
        elif delta.reasoning and isinstance(delta.reasoning, str):
            self._on_reasoning(delta.reasoning, "reasoning")
        if type(delta) is Delta and delta.reasoning_details:
            self._on_details(delta.reasoning_details)
        if content := delta.content:
            if isinstance(content, str):
                self._text.append(content)
                self.events.append(TextDelta(content))
            else:
                self._on_parts(content)

    def _on_delta(self, delta: Delta, whole: bool) -> None:
        self._on_text(delta)
        if delta.tool_calls:
            for position, call in enumerate(delta.tool_calls):
                if whole and call.index is None:
                    call.index = position
                self._on_call(call, whole)
        elif (legacy := delta.function_call) and (legacy.name or legacy.arguments):
            self._on_call(Call(function=legacy), whole)
        if delta.refusal:
            self._refusal.append(delta.refusal)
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
        self._has_calls = True
        function = call.function or Function()
        fragment = CallFragment(call.index, "", call.id, function.name, whole)
        if call.custom and not function.name and (call.custom.name or call.custom.input):
            fragment.text, fragment.name = call.custom.input or "", call.custom.name
            fragment.custom = True
        else:
            text = function.arguments
            fragment.text = text if type(text) is str else self.arguments_text(text)
        if call.extra_content:
            fragment.opaque = Opaque(self.issuer, {"extra_content": call.extra_content})
        elif fragment.custom or (call.id and len(call.id) > MAX_ID_LENGTH):
            fragment.opaque = Opaque(self.issuer, {})  # Only this server takes it back as it is.
        self.events.append(fragment)

    def _on_finish(self, choice: Choice) -> None:
        """A reason that names a fault is raised only at the end, since usage may follow it."""
        if choice.error:
            raise error_in_reply({"error": choice.error})
        reason = choice.finish_reason or ""
        # Some gateways follow the real reason with a routine "stop".
        if self._finish is None or (
            reason.lower() != "stop" and _gravity(reason) >= _gravity(self._finish)
        ):
            self._finish = reason
            self._native_finish = text_or_none(choice.native_finish_reason) or self._native_finish
        self.state = "awaiting_usage"

    def _on_usage(self, usage: Raw) -> None:
        self._usage = usage
        prompt = object_or_empty(usage.get("prompt_tokens_details"))
        self.tally.report(
            input=usage.get("prompt_tokens"),
            output=usage.get("completion_tokens"),
            cached=prompt.get("cached_tokens")
            or usage.get("prompt_cache_hit_tokens")
            or usage.get("num_cached_tokens")
            or usage.get("cached_tokens"),
            cache_write=prompt.get("cache_write_tokens")
            or prompt.get("cache_creation_input_tokens"),
            reasoning=member(usage.get("completion_tokens_details"), "reasoning_tokens")
            or usage.get("reasoning_tokens"),
            total=usage.get("total_tokens"),
        )

    def _reason(self) -> Reason:
        reason = self.reason_for(self._finish)
        if self._refusal:
            return "refusal"
        if self._native_finish and reason == "stop" and meaning_of(self._native_finish) == "length":
            return "length"
        return reason


def _holds_more_than_deltas(delta: Delta) -> bool:
    return bool(
        delta.reasoning_details or delta.annotations or delta.extra_content or delta.refusal
    )


def _gravity(reason: str) -> int:
    order = ("stop", "pause", "length", "refusal", "invalid_output", "failure")
    return order.index(meaning_of(reason))


def _text_in(value: Any) -> str:
    if isinstance(value, list):
        return "".join([_text_in(member(part, "text")) for part in value])
    if value is not None and not isinstance(value, str):
        raise malformed("a content part's text is not a string")
    return value or ""
