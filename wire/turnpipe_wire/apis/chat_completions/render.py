"""A reply as a Chat Completions stream or body."""

from typing import Any

from turnpipe_wire.apis import openai_server
from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.serve.renderer import HOLE, Block, Labels, Renderer
from turnpipe_wire.values.response import LLMResponse, Usage

_TEXT_FIELDS = {"text": "content", "reasoning": "reasoning_content", "refusal": "refusal"}
# For each kind of call: its type, and the field that holds its text.
_CALLS = {"call": ("function", "arguments"), "custom_call": ("custom", "input")}
_FILLER = {"service_tier": "default", "system_fingerprint": "fp_0000000000"}


class ChatRenderer(Renderer):
    api = "chat_completions"
    has_raw_blocks = False
    error_body = staticmethod(openai_server.error_body)

    def __init__(self, labels: Labels, streaming: bool) -> None:
        super().__init__(labels, streaming)
        self._calls = self._seals = 0
        self._head: Raw = {
            "id": f"chatcmpl-{labels.id}",
            "object": "chat.completion.chunk" if streaming else "chat.completion",
            "created": labels.created,
            "model": labels.model,
        }
        if labels.scripted:
            self._head |= _FILLER | ({"usage": None, "obfuscation": "h3JqTz"} if streaming else {})

    def start(self, usage: Usage) -> None:
        self.emit(self._chunk({"role": "assistant", "content": "", "refusal": None}))

    def on_open(self, block: Block) -> Raw:
        if block.kind in _TEXT_FIELDS:
            return self._chunk({_TEXT_FIELDS[block.kind]: HOLE})
        kind, key = _CALLS[block.kind]
        index, self._calls = self._calls, self._calls + 1
        self.emit(self._chunk({"tool_calls": [{"index": index, **_call(block, "")}]}))
        return self._chunk({"tool_calls": [{"index": index, kind: {key: HOLE}}]})

    def on_close(self, block: Block) -> None:
        if details := self._details(block):
            self.emit(self._chunk({"reasoning_details": details}))
        elif block.kind in _CALLS and (state := self.own_state(block.item)):
            self.emit(self._chunk({"tool_calls": [{"index": self._calls - 1, **state}]}))

    def finish(self, response: LLMResponse) -> None:
        last = self._chunk(self._annotations())
        last["choices"][0] |= self._ending(response)
        self.emit(last)
        if response.usage.reported and self.labels.with_usage:
            self.emit({**self._head, "choices": [], "usage": _usage(response.usage)})
        self.frames.append(b"data: [DONE]\n\n")

    def body(self, response: LLMResponse) -> Raw:
        message: dict[str, Any] = {"role": "assistant", "content": None, "refusal": None}
        for block in self.blocks:
            if block.kind in _CALLS:
                call = _call(block, block.text) | self.own_state(block.item)
                message.setdefault("tool_calls", []).append(call)
            elif text := block.text:
                field = _TEXT_FIELDS[block.kind]
                message[field] = (message.get(field) or "") + text
            if details := self._details(block):
                message.setdefault("reasoning_details", []).extend(details)
        if not (message["content"] or message["refusal"] or "tool_calls" in message):
            message["content"] = ""
        choice = {"index": 0, "message": message | self._annotations(), **self._ending(response)}
        usage = _usage(response.usage) if response.usage.reported else None
        return {**self._head, "choices": [choice], "usage": usage}

    def _chunk(self, delta: Raw) -> Raw:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
        return {**self._head, "choices": [choice]}

    def _details(self, block: Block) -> list[Raw]:
        """OpenAI has no field for a signature. This one is OpenRouter's, which clients know."""
        if not block.seal or self.labels.scripted:
            return []
        self._seals += 1
        return [{"type": "reasoning.encrypted", "data": block.seal, "index": self._seals - 1}]

    def _annotations(self) -> Raw:
        notes, offset = [], 0
        for block in self.blocks:
            if block.kind == "text":
                for citation in block.item.citations if block.item else ():
                    if citation.url:
                        note = openai_server.url_citation(citation, offset)
                        notes.append({"type": "url_citation", "url_citation": note})
                offset += len(block.text)
        return {"annotations": notes} if notes else {}

    def _ending(self, response: LLMResponse) -> Raw:
        reason: str = response.finish.value
        if reason == "refusal":  # OpenAI ends a refusal that has words like any answer.
            has_words = any(block.kind == "refusal" for block in self.blocks)
            reason = "stop" if has_words else "content_filter"
        entries = [openai_server.logprob(entry) for entry in response.logprobs]
        logprobs = {"content": entries, "refusal": None} if entries else None
        return {"logprobs": logprobs, "finish_reason": reason}


def _call(block: Block, text: str) -> Raw:
    kind, key = _CALLS[block.kind]
    return {"id": block.id, "type": kind, kind: {"name": block.name, key: text}}


def _usage(usage: Usage) -> Raw:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
