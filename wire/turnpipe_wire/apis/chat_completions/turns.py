"""A history as Chat Completions messages."""

from collections.abc import Sequence
from typing import Any

from turnpipe_wire.apis.openai_shared import (
    data_url,
    inline_file,
    joined_content,
    result_content,
)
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


class Turns:
    """Folds all that the model did in a turn into one assistant message."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._profile = target.profile
        self._messages: list[JsonObject] = []
        # Each of these messages is joined from several. That is done once, at the end.
        self._joins: dict[int, tuple[JsonObject, list[Any]]] = {}

    def build(self, instructions: str | None, history: Sequence[Item]) -> list[JsonObject]:
        """A long history is mostly plain text and results, so the loop writes those itself."""
        messages, profile = self._messages, self._profile
        if instructions:
            messages.append({"role": "system", "content": instructions})
        has_rules_of_order = profile.assistant_after_results or profile.alternating_roles
        always_has_reasoning = profile.replay_reasoning == "always"
        turn: JsonObject | None = None
        item: Any
        for item in (*history, None):
            kind = type(item)
            if turn and (
                kind is ToolResult or item is None or (kind is Message and item.role != "assistant")
            ):
                if turn["content"] or "tool_calls" in turn:
                    if always_has_reasoning:
                        turn.setdefault("reasoning_content", "")
                    messages.append(turn)
                turn = None
            if kind is ToolResult:
                content = item.content
                if item.is_error or type(content) is not str:
                    content = text_of(result_content(item))
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": content})
            elif kind is Message:
                is_plain = type(item.content) is str and not item.opaque
                if item.role == "user" and is_plain and not has_rules_of_order:
                    messages.append({"role": "user", "content": item.content})
                elif item.role != "assistant":
                    self._add_message(item)
                elif is_plain and not turn:
                    turn = {"role": "assistant", "content": item.content or None}
                else:
                    turn = turn or {"role": "assistant", "content": None}
                    self._extend_content(turn, item.text)
                    turn |= imported_state(item, self._target)
            elif kind is ToolCall or kind is CustomToolCall:
                turn = turn or {"role": "assistant", "content": None}
                turn.setdefault("tool_calls", []).append(self._call(item))
            elif kind is Reasoning:
                turn = turn or {"role": "assistant", "content": None}
                self._restore_reasoning(turn, item)
        for message, contents in self._joins.values():
            message["content"] = joined_content(contents, "text")
        return messages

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
                self._add_user([_part(part, self._profile) for part in content if part])
        elif len(messages) == 1 and messages[0]["role"] == "system":
            self._join(messages[0], message.text)  # Some templates allow only one.
        else:
            messages.append({"role": "system", "content": message.text})

    def _add_imported(self, message: Message, state: JsonObject) -> None:
        content: Any = message.content
        if type(content) is not str or "content" in state:
            content = with_imported_parts(message, state, lambda part: _part(part, self._profile))
        if message.role == "user":
            self._add_user(content)
        else:
            self._messages.append({"role": "system", "content": content})
        self._messages[-1] |= state

    def _add_user(self, content: str | list[JsonObject]) -> None:
        messages, profile = self._messages, self._profile
        if profile.assistant_after_results and messages and messages[-1]["role"] == "tool":
            messages.append({"role": "assistant", "content": profile.assistant_after_results})
        if profile.alternating_roles and messages and messages[-1]["role"] == "user":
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
        if not self._target.issued(opaque) or self._profile.replay_reasoning == "never":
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
        function = {"name": call.name, "arguments": to_json(call.arguments).decode()}
        wire: JsonObject = {"id": call.id, "type": "function", "function": function}
        if own:
            wire.update(own.data)
        elif signature := self._profile.stand_in_signature:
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
