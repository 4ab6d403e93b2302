"""A history as alternating user and assistant messages."""

import hashlib
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from turnpipe_wire.decode.decoder import member
from turnpipe_wire.encode.base64_string import base64_string
from turnpipe_wire.encode.imported import imported_state, with_imported_parts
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
)
from turnpipe_wire.values.media import File

_THINKING = ("thinking", "redacted_thinking")
_WITHOUT_OWN_BLOCKS = frozenset({Message, ToolResult, ToolCall})


# Most of a long history is these, and a Struct is cheaper than a dict to build and to encode.
class _Turn(Struct):
    role: str
    content: list[Any]


class _Text(Struct, tag="text", gc=False):
    text: str


class _Call(Struct, tag="tool_use", gc=False):
    id: str
    name: str
    input: dict[str, Any]


class _Result(Struct, tag="tool_result", gc=False):
    tool_use_id: str
    content: str


class Turns(Struct, gc=False):
    """Builds the messages. `_preamble` is what comes before them in the request."""

    _target: Target
    _preamble: object
    _messages: list[_Turn] = []
    _hash: Any = None
    _hashed: int = 0
    has_documents: bool = False

    def build(self, history: Sequence[Item]) -> list[_Turn]:
        messages = self._messages
        blocks: list[Any] = []
        new: list[Any]
        toolsets: dict[str, str] = {}  # A result names the toolset that its call named.
        role = None
        has_own_blocks = False  # The last message holds thinking or hosted work.
        item: Any
        for item in history:
            kind = type(item)
            if kind is Message:
                speaker = item.role
                if type(text := item.content) is str and not item.citations:
                    new = [_Text(text)] if text and not text.isspace() else []
                else:
                    new = self._message_blocks(item)
            elif kind is ToolResult:
                speaker, text = "user", item.content
                is_plain = type(text) is str and text and not text.isspace()
                if is_plain and not (item.is_error or toolsets):
                    new = [_Result(item.call_id, text)]
                else:
                    new = [self._result(item, toolsets.get(item.call_id))]
            elif kind is ToolCall and not item.opaque:
                speaker, new = "assistant", [_Call(item.id, item.name, item.arguments)]
            elif kind is ToolCall or kind is CustomToolCall:
                speaker, new = "assistant", [self._call(item)]
                if "toolset_name" in new[0]:
                    toolsets[item.id] = new[0]["toolset_name"]
            else:
                speaker, new = "assistant", self._own_blocks(item)
            if not new:
                continue
            if has_own_blocks and speaker != role:
                has_own_blocks = False
                if self._end_turn(paused=False):
                    role, blocks = astuple(messages[-1]) if messages else (None, [])
            if speaker == role:
                blocks += new
            else:
                role, blocks = speaker, new
                messages.append(_Turn(role, blocks))
            if kind not in _WITHOUT_OWN_BLOCKS:
                has_own_blocks = True
        if has_own_blocks:
            self._end_turn(paused=True)
        if not messages:
            raise RequestError("the request has no message with any content")
        if messages[-1].role == "assistant":
            _trim_end(messages[-1].content)
        return messages

    def prefix_digest(self) -> str:
        """Of all that comes before the assistant turn that is being built, or is next.

        The server refuses a thinking block unless that prefix is the one it was written after.
        """
        if self._hash is None:
            self._hash = hashlib.sha256(to_json(self._preamble))
        messages = self._messages
        end = len(messages) - (bool(messages) and messages[-1].role == "assistant")
        for message in messages[self._hashed : max(end - 1, 0)]:
            self._hash.update(to_json(message))
        self._hashed = max(self._hashed, end - 1)
        # The last one can still grow, if the turn after it turns out to have nothing to send.
        with_last = self._hash.copy()
        with_last.update(to_json(messages[end - 1 : end]))
        digest: str = with_last.hexdigest()[:32]
        return digest

    def _own_blocks(self, item: Any) -> list[JsonObject]:
        opaque = item.opaque
        if not self._target.issued(opaque):
            return []
        if type(item) is Reasoning:
            policy = self._target.profile.replay_reasoning
            is_bound = self._target.model.binds_thinking and opaque.bound_to and policy != "always"
            if policy == "never" or (is_bound and opaque.bound_to != self.prefix_digest()):
                return []
        return [opaque.data]

    def _end_turn(self, paused: bool) -> bool:
        """Take out what an unfinished turn left dangling. True if that leaves no turn at all."""
        blocks = self._messages[-1].content
        has_call = any(type(b) is _Call or member(b, "type") == "tool_use" for b in blocks)
        if not (paused or has_call):
            answered = [member(block, "tool_use_id") for block in blocks]
            blocks[:] = [
                b
                for b in blocks
                if member(b, "type") != "server_tool_use" or b.get("id") in answered
            ]
        while blocks and member(blocks[-1], "type") in _THINKING:
            blocks.pop()
        if not blocks:
            self._messages.pop()
        return not blocks

    def _message_blocks(self, message: Message) -> list[JsonObject]:
        if message.opaque and (state := imported_state(message, self._target)):
            return with_imported_parts(
                message, state, lambda p: next(iter(self._blocks([p])), None)
            )
        cited = [c for c in message.citations if self._target.issued(c.opaque)]
        if not cited:
            return self._blocks(
                [message.content] if type(message.content) is str else message.content
            )
        # A citation covers a whole block, so the text is split where it was joined.
        text, position = message.text, 0
        pieces: list[tuple[str, list[JsonObject]]] = []
        for (start, end), group in groupby(cited, lambda c: (c.start, c.end)):
            if position <= start <= end:
                sources = [citation.opaque.data for citation in group if citation.opaque]
                pieces += [(text[position:start], []), (text[start:end], sources)]
                position = end
        blocks: list[JsonObject] = []
        for piece, sources in [*pieces, (text[position:], [])]:
            if piece.strip():
                blocks.append({"type": "text", "text": piece})
                if sources:
                    blocks[-1]["citations"] = sources
            elif blocks:  # A block of white space alone is refused.
                blocks[-1]["text"] += piece
        return blocks

    def _call(self, call: Call) -> JsonObject:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        return block | call.opaque.data if self._target.issued(call.opaque) else block

    def _result(self, result: ToolResult, toolset: str | None) -> JsonObject:
        content: Any = result.content
        if type(content) is not str:
            content = self._blocks(content)
        elif content.isspace():
            content = ""
        block = {"type": "tool_result", "tool_use_id": result.call_id, "content": content}
        if result.is_error:
            block |= {"content": content or "The tool failed.", "is_error": True}
        elif not content:
            del block["content"]
        return block if toolset is None else block | {"toolset_name": toolset}

    def _blocks(self, parts: Sequence[Part]) -> list[JsonObject]:
        self.has_documents |= any(type(part) is File for part in parts)
        return [_block(part) for part in parts if not isinstance(part, str) or part.strip()]


def _trim_end(blocks: list[Any]) -> None:
    """A request may not end in white space of the model's."""
    if type(last := blocks[-1]) is _Text:
        last.text = last.text.rstrip()
    elif member(last, "type") == "text":
        blocks[-1] = last | {"text": last["text"].rstrip()}


def _block(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source: JsonObject
    if part.url:
        source = {"type": "url", "url": part.url}
    elif part.file_id:
        source = {"type": "file", "file_id": part.file_id}
    elif isinstance(part, File) and (text := part.text) is not None:
        source = {"type": "text", "media_type": "text/plain", "data": text}
    else:
        source = {"type": "base64", "media_type": part.media_type, "data": base64_string(part)}
    if not isinstance(part, File):
        return {"type": "image", "source": source}
    title = {"title": part.filename} if part.filename else {}
    return {"type": "document", "source": source, **title}
