"""A reply as a Messages stream or body."""

from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.serve.renderer import HOLE, Block, Failure, Renderer, frame
from turnpipe_wire.values.response import Finish, LLMResponse, Usage

# For each type of block: its delta's type and key, and the fields that are empty at its start.
_STREAMS: dict[str, tuple[str, str, Raw]] = {
    "thinking": ("thinking_delta", "thinking", {"thinking": "", "signature": ""}),
    "text": ("text_delta", "text", {"text": ""}),
    "tool_use": ("input_json_delta", "partial_json", {"input": {}}),
}
_REASONS = {
    Finish.STOP: "end_turn",
    Finish.TOOL_CALLS: "tool_use",
    Finish.LENGTH: "max_tokens",
    Finish.REFUSAL: "refusal",
    Finish.PAUSE: "pause_turn",
}
_FINER_REASONS = {(Finish.STOP, "stop_sequence"), (Finish.LENGTH, "model_context_window_exceeded")}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
    529: "overloaded_error",
}


class MessagesRenderer(Renderer):
    """A refusal's words are no block here: they go into `stop_details`."""

    api = "messages"
    keep_alive = frame({"type": "ping"})
    has_pauses = True
    has_custom_calls = False
    _index = -1

    def start(self, usage: Usage) -> None:
        ending = {"stop_reason": None, "stop_sequence": None}
        self.emit({"type": "message_start", "message": self._message([], ending, usage)})
        if self.labels.scripted:
            self.frames.append(self.keep_alive)

    def write(self, block: Block, text: str) -> None:
        if block.kind == "refusal":
            block.pieces.append(text)
        else:
            super().write(block, text)

    def on_open(self, block: Block) -> Raw | None:
        if block.kind == "refusal":
            return None
        self._index += 1
        whole = self._block(block)
        whole.pop("citations", None)
        kind, key, empty = _STREAMS.get(whole["type"], ("", "", {}))
        self._emit_for_block("start", content_block=whole | empty)
        delta = {"type": kind, key: HOLE}
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def on_close(self, block: Block) -> None:
        if block.kind == "refusal":
            return
        if block.seal and block.pieces:
            self._emit_for_block(
                "delta", delta={"type": "signature_delta", "signature": block.seal}
            )
        for citation in self._citations(block):
            self._emit_for_block("delta", delta={"type": "citations_delta", "citation": citation})
        self._emit_for_block("stop")

    def finish(self, response: LLMResponse) -> None:
        usage = self._usage(response.usage)
        self.emit({"type": "message_delta", "delta": self._ending(response), "usage": usage})
        self.emit({"type": "message_stop"})

    def body(self, response: LLMResponse) -> Raw:
        content = [self._block(block) for block in self.blocks if block.kind != "refusal"]
        return self._message(content, self._ending(response), response.usage)

    @staticmethod
    def error_body(failure: Failure) -> Raw:
        kind = "api_error" if failure.status >= 500 else "invalid_request_error"
        status = 402 if failure.code == "insufficient_quota" else failure.status
        error: Raw = {"type": _ERROR_TYPES.get(status, kind), "message": failure.message}
        if failure.code:
            error["details"] = {"error_code": failure.code}
        return {"type": "error", "error": error}

    def _emit_for_block(self, step: str, **fields: object) -> None:
        self.emit({"type": f"content_block_{step}", "index": self._index, **fields})

    def _message(self, content: list[Raw], ending: Raw, usage: Usage) -> Raw:
        return {
            "id": f"msg_{self.labels.id}",
            "type": "message",
            "role": "assistant",
            "model": self.labels.model,
            "content": content,
            **ending,
            "usage": self._usage(usage),
        }

    def _block(self, block: Block) -> Raw:
        if block.kind == "raw":
            return dict(self.own_state(block.item))
        if block.kind == "text":
            cited = {"citations": found} if (found := self._citations(block)) else {}
            return {"type": "text", "text": block.text, **cited}
        if block.kind == "reasoning":
            if block.seal and not block.pieces:
                return {"type": "redacted_thinking", "data": block.seal}
            return {"type": "thinking", "thinking": block.text, "signature": block.seal}
        call = {"type": "tool_use", "id": block.id, "name": block.name}
        arguments = block.item.arguments if block.item else {}
        return {**call, "input": arguments, **self.own_state(block.item)}

    def _citations(self, block: Block) -> list[Raw]:
        citations = block.item.citations if block.kind == "text" and block.item else ()
        return [state for citation in citations if (state := self.own_state(citation))]

    def _ending(self, response: LLMResponse) -> Raw:
        is_finer = (response.finish, response.raw_finish) in _FINER_REASONS
        reason = response.raw_finish if is_finer else _REASONS[response.finish]
        ending: Raw = {"stop_reason": reason, "stop_sequence": None}
        if words := "".join([block.text for block in self.blocks if block.kind == "refusal"]):
            ending["stop_details"] = {"type": "refusal", "explanation": words}
        return ending

    def _usage(self, usage: Usage) -> Raw | None:
        """The SDK needs counts, so a real client gets zeros where none were reported."""
        if self.labels.scripted and not usage.reported:
            return None
        fresh = usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens
        return {
            "input_tokens": max(fresh, 0),
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cached_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
        }
