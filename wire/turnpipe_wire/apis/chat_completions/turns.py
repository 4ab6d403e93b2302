"""A history as Chat Completions messages."""

from collections.abc import Sequence
from typing import Any

from turnpipe_wire.apis.openai_shared import (
    data_url,
    inline_file,
    result_content,
    text_files_as_text,
)
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.errors import RequestError
from turnpipe_wire.jsonio import encode as to_json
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
        self._result_media: list[JsonObject] = []

    def build(self, instructions: str | None, history: Sequence[Item]) -> list[JsonObject]:
        messages = self._messages
        if instructions:
            messages.append({"role": "system", "content": instructions})
        turn: JsonObject | None = None
        item: Any
        for item in history:
            kind = type(item)
            if self._result_media and kind is not ToolResult:
                self._add_result_media()
            if kind is ToolResult or (kind is Message and item.role != "assistant"):
                if turn:
                    self._add_turn(turn)
                    turn = None
                if kind is ToolResult:
                    self._add_result(item)
                else:
                    self._add_message(item)
                continue
            turn = turn or {"role": "assistant", "content": None}
            if kind is Message:
                self._extend_text(turn, item.text)
            elif kind is ToolCall or kind is CustomToolCall:
                turn.setdefault("tool_calls", []).append(self._call(item))
            elif kind is Reasoning:
                self._restore_reasoning(turn, item)
        if turn:
            self._add_turn(turn)
        if self._result_media:
            self._add_result_media()
        return messages

    def _add_turn(self, turn: JsonObject) -> None:
        if turn["content"] or "tool_calls" in turn:
            if self._profile.replay_reasoning == "always":
                turn.setdefault("reasoning_content", "")
            self._messages.append(turn)

    def _add_message(self, message: Message) -> None:
        messages = self._messages
        if message.role == "user":
            if type(content := message.content) is str:
                self._add_user(content)
            else:
                self._add_user([_part(part) for part in text_files_as_text(content) if part])
        elif len(messages) == 1 and messages[0]["role"] == "system":
            messages[0]["content"] += f"\n\n{message.text}"  # Some templates allow only one.
        else:
            messages.append({"role": "system", "content": message.text})

    def _add_user(self, content: str | list[JsonObject]) -> None:
        bridge = self._profile.assistant_after_results
        if bridge and self._messages and self._messages[-1]["role"] == "tool":
            self._messages.append({"role": "assistant", "content": bridge})
        self._messages.append({"role": "user", "content": content})

    def _add_result(self, result: ToolResult) -> None:
        content = result.content
        if result.is_error or type(content) is not str:
            parts = result_content(result)
            content = text_of(parts)
            # A tool message holds only text, so media follows in a user message.
            if not isinstance(parts, str) and (
                media := [_part(part) for part in parts if not isinstance(part, str)]
            ):
                self._result_media += [_part(f"From the result of {result.call_id}:"), *media]
                content = content or "The result is attached to the next user message."
        self._messages.append({"role": "tool", "tool_call_id": result.call_id, "content": content})

    def _add_result_media(self) -> None:
        self._add_user(self._result_media)
        self._result_media = []

    def _extend_text(self, turn: JsonObject, text: str) -> None:
        if not text:
            return
        if isinstance(turn["content"], list):
            turn["content"].append({"type": "text", "text": text})
        else:
            turn["content"] = f"{turn['content']}\n\n{text}" if turn["content"] else text

    def _restore_reasoning(self, turn: JsonObject, reasoning: Reasoning) -> None:
        opaque = reasoning.opaque
        if not self._target.issued(opaque) or self._profile.replay_reasoning == "never":
            return
        turn.update(opaque.data)
        field = turn.pop("field", None)
        if field == "content":
            thinking = [{"type": "text", "text": reasoning.text}]
            turn["content"] = [{"type": "thinking", "thinking": thinking}]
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


def _part(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image):
        if part.file_id:
            raise RequestError("chat_completions takes no image by file id: send bytes or a URL")
        image: JsonObject = {"url": part.url or data_url(part)}
        if part.detail:
            image["detail"] = part.detail
        return {"type": "image_url", "image_url": image}
    if part.url:
        raise RequestError("chat_completions takes no file by URL: send its bytes or a file id")
    file = {"file_id": part.file_id} if part.file_id else inline_file(part)
    return {"type": "file", "file": file}
