"""A history as Chat Completions messages."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from turnpipe_wire.apis.openai_shared import (
    data_url,
    inline_file,
    joined_content,
    result_content,
)
from turnpipe_wire.decode.decoder import member
from turnpipe_wire.encode.imported import imported_state, with_imported_parts
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.jsonio import encode as to_json
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import (
    Call,
    CustomToolCall,
    Item,
    Message,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
    text_of,
)
from turnpipe_wire.values.media import Image


# Most of a long history is these, and a Struct is cheaper than a dict to build and to encode.
class _Text(Struct, gc=False):
    role: str
    content: str


class _Result(Struct, gc=False, tag_field="role", tag="tool"):
    tool_call_id: str
    content: str


class _Function(Struct, gc=False):
    name: str
    arguments: str


class Turns(Struct, gc=False):
    """Folds all that the model did in a turn into one assistant message."""

    _target: Target
    _messages: list[Any] = []
    # Each of these messages is joined from several. That is done once, at the end.
    _joins: dict[int, tuple[JsonObject, list[Any]]] = {}

    def build(self, instructions: str | None, history: Sequence[Item]) -> list[Any]:
        """A long history is mostly plain text, calls and results, so the loop writes those."""
        messages, profile = self._messages, self._target.profile
        if instructions:
            messages.append({"role": "system", "content": instructions})
        has_rules_of_order = profile.assistant_after_results or profile.alternating_roles
        turn: JsonObject | None = None  # This is the model's message, until another role speaks.
        item: Any
        for item in history:
            kind = type(item)
            if kind is ToolResult:
                content, turn = item.content, None
                if item.is_error or type(content) is not str:
                    content = text_of(result_content(item))
                messages.append(_Result(item.call_id, content))
            elif kind is Message and item.role != "assistant":
                content, turn = item.content, None
                is_plain = type(content) is str and not (item.opaque or has_rules_of_order)
                if is_plain and item.role == "user":
                    messages.append(_Text("user", content))
                else:
                    self._add_message(item)
            elif turn is None and kind is ToolCall:
                turn = {"role": "assistant", "content": None, "tool_calls": [self._call(item)]}
                messages.append(turn)
            elif (
                turn is None
                and kind is Message
                and type(content := item.content) is str
                and content
                and not item.opaque
            ):
                turn = {"role": "assistant", "content": content}
                messages.append(turn)
            else:
                turn = self._extended(turn or {"role": "assistant", "content": None}, item)
        for message, contents in self._joins.values():
            message["content"] = joined_content(contents, "text")
        if profile.replay_reasoning == "always":
            for message in messages:
                if member(message, "role") == "assistant":
                    message.setdefault("reasoning_content", "")
        return messages

    def _extended(self, turn: JsonObject, item: Item) -> JsonObject:
        """Add *item* to the model's message, which is sent only if it has text or a call."""
        if type(item) is Message:
            self._extend_content(turn, item.text)
            turn |= imported_state(item, self._target)
        elif type(item) is Reasoning:
            self._restore_reasoning(turn, item)
        elif isinstance(item, Call):
            turn.setdefault("tool_calls", []).append(self._call(item))
        messages = self._messages
        if (turn["content"] or "tool_calls" in turn) and not (messages and messages[-1] is turn):
            messages.append(turn)
        return turn

    def _join(self, message: JsonObject, content: Any) -> None:
        self._joins.setdefault(id(message), (message, [message["content"]]))[1].append(content)

    def _add_message(self, message: Message) -> None:
        messages = self._messages
        if message.opaque and (state := imported_state(message, self._target)):
            self._add_imported(message, state)
        elif message.role == "user":
            if type(content := message.content) is str:
                self._add_user(content)
            else:
                self._add_user([_part(part, self._target.profile) for part in content if part])
        elif len(messages) == 1 and member(messages[0], "role") == "system":
            self._join(messages[0], message.text)  # Some templates allow only one.
        else:
            messages.append({"role": "system", "content": message.text})

    def _add_imported(self, message: Message, state: JsonObject) -> None:
        content: Any = message.content
        if type(content) is not str or "content" in state:
            content = with_imported_parts(message, state, lambda p: _part(p, self._target.profile))
        if message.role == "user":
            self._add_user(content)
        else:
            self._messages.append({"role": "system", "content": content})
        self._messages[-1] |= state

    def _add_user(self, content: str | list[JsonObject]) -> None:
        messages, profile = self._messages, self._target.profile
        if profile.assistant_after_results and messages and type(messages[-1]) is _Result:
            messages.append(_Text("assistant", profile.assistant_after_results))
        if profile.alternating_roles and messages and member(messages[-1], "role") == "user":
            self._join(messages[-1], content)
        else:
            messages.append({"role": "user", "content": content})

    def _extend_content(self, turn: JsonObject, content: str | list[JsonObject]) -> None:
        if content and turn["content"]:
            self._join(turn, content)
        elif content:
            turn["content"] = content

    def _restore_reasoning(self, turn: JsonObject, reasoning: Reasoning) -> None:
        opaque = reasoning.opaque
        if not self._target.issued(opaque) or self._target.profile.replay_reasoning == "never":
            return
        turn.update(opaque.data)
        field = turn.pop("field", None)
        if field == "content":
            thinking = [{"type": "text", "text": reasoning.text}]
            self._extend_content(turn, [{"type": "thinking", "thinking": thinking}])
        elif field:
            turn[field] = reasoning.text

    def _call(self, call: Call) -> JsonObject:
        own = call.opaque if call.opaque and self._target.issued(call.opaque) else None
        if own and isinstance(call, CustomToolCall):
            custom = {"name": call.name, "input": call.input}
            return {"id": call.id, "type": "custom", "custom": custom}
        function = _Function(call.name, to_json(call.arguments).decode())
        wire: JsonObject = {"id": call.id, "type": "function", "function": function}
        if own:
            wire.update(own.data)
        elif signature := self._target.profile.stand_in_signature:
            wire["extra_content"] = {"google": {"thought_signature": signature}}
        return wire


def _part(part: Part, profile: Profile) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image):
        image: JsonObject = {"url": part.url or data_url(part)}
        if part.detail:
            image["detail"] = part.detail
        return {"type": "image_url", "image_url": image}
    if profile.file_parts == "document_url":
        if part.file_id:
            return {"type": "file", "file_id": part.file_id}
        name = {"document_name": part.filename} if part.filename else {}
        return {"type": "document_url", "document_url": part.url or data_url(part), **name}
    file = {"file_id": part.file_id} if part.file_id else inline_file(part)
    return {"type": "file", "file": file}
