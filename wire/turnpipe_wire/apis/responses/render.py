"""A reply as a Responses stream or body."""

from collections.abc import Sequence

from turnpipe_wire.apis import openai_server
from turnpipe_wire.decode.decoder import Raw
from turnpipe_wire.jsonio import encode
from turnpipe_wire.serve.renderer import HOLE, Block, Failure, Labels, Renderer
from turnpipe_wire.values.response import Finish, LLMResponse, TokenLogprob, Usage

from .items import picked

# For each kind of block: the name of what streams in it, and that text's field when it is done.
_STREAMS = {
    "reasoning": ("reasoning_summary_text", "text"),
    "text": ("output_text", "text"),
    "refusal": ("refusal", "refusal"),
    "call": ("function_call_arguments", "arguments"),
    "custom_call": ("custom_tool_call_input", "input"),
}
# For each kind whose text is in a part: the part's name, the item's field for it, and its place.
_PARTS: dict[str, tuple[str, str, Raw]] = {
    "reasoning": ("reasoning_summary_part", "summary", {"summary_index": 0}),
    "text": ("content_part", "content", {"content_index": 0, "logprobs": []}),
    "refusal": ("content_part", "content", {"content_index": 0}),
}


class ResponsesRenderer(Renderer):
    api = "responses"
    error_body = staticmethod(openai_server.error_body)

    def __init__(self, labels: Labels, streaming: bool) -> None:
        super().__init__(labels, streaming)
        self._sequence = 0
        self._place: Raw = {}

    def start(self, usage: Usage) -> None:
        for step in "created", "in_progress":
            self._emit(step, response=self._response("in_progress"))

    def write(self, block: Block, text: str) -> None:
        block.pieces.append(text)
        if self.streaming:  # Each frame has its own number, which goes in after the delta.
            parts = self._before, encode(text), self._sequence, self._after
            self.frames.append(b'%b%b,"sequence_number":%d%b' % parts)
            self._sequence += 1

    def on_open(self, block: Block) -> Raw | None:
        index = len(self.blocks) - 1
        item = self._item(block, index)
        if self._is_whole_at_once(block):
            self._emit("output_item.added", output_index=index, item=item)
            return None
        part_name, field, position = _PARTS.get(block.kind, ("", "", {}))
        self._place = {"item_id": item["id"], "output_index": index, **position}
        empty: Raw = ({field: []} if field else {}) | {"status": "in_progress"}
        self._emit("output_item.added", output_index=index, item=item | empty)
        if field:
            self._emit(f"{part_name}.added", **self._place, part=self._part(block))
        filler = {"obfuscation": "h3JqTzK0wYb1"} if self.labels.scripted else {}
        name = _STREAMS[block.kind][0]
        return {"type": f"response.{name}.delta", **self._place, "delta": HOLE, **filler}

    def on_close(self, block: Block) -> None:
        index = len(self.blocks) - 1
        if not (self._is_whole_at_once(block) or block.cut):
            name, key = _STREAMS[block.kind]
            named = {"name": block.name} if block.kind == "call" else {}
            self._emit(f"{name}.done", **self._place, **named, **{key: block.text})
            if block.kind in _PARTS:
                self._emit(f"{_PARTS[block.kind][0]}.done", **self._place, part=self._part(block))
        self._emit("output_item.done", output_index=index, item=self._item(block, index))

    def finish(self, response: LLMResponse) -> None:
        final = self.body(response)
        self._emit(final["status"], response=final)

    def fail(self, failure: Failure) -> None:
        """Some clients read the error from the first of these events, and some from the second."""
        error = self.error_body(failure)["error"]
        flat = {"code": error["code"] or error["type"], "message": failure.message}
        self.emit({"type": "error", **flat, "error": error, "sequence_number": self._sequence})
        self._sequence += 1
        self._emit("failed", response=self._response("failed") | {"error": flat})

    def body(self, response: LLMResponse) -> Raw:
        output = [self._item(block, index) for index, block in enumerate(self.blocks)]
        if response.logprobs:
            _add_logprobs(output, response.logprobs)
        reason = "max_output_tokens" if response.finish is Finish.LENGTH else None
        # OpenAI completes a refusal that has words like any answer.
        if response.finish is Finish.REFUSAL and all(b.kind != "refusal" for b in self.blocks):
            reason = "content_filter"
        return self._response("incomplete" if reason else "completed") | {
            "incomplete_details": {"reason": reason} if reason else None,
            "output": output,
            "usage": _usage(response.usage) if response.usage.reported else None,
        }

    def _emit(self, name: str, /, **fields: object) -> None:
        self.emit({"type": f"response.{name}", **fields, "sequence_number": self._sequence})
        self._sequence += 1

    def _response(self, status: str) -> Raw:
        return {
            "id": f"resp_{self.labels.id}",
            "object": "response",
            "created_at": self.labels.created,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "model": self.labels.model,
            "output": [],
            "parallel_tool_calls": True,
            "store": False,
            "tool_choice": "auto",
            "tools": [],
            "usage": None,
        }

    def _is_whole_at_once(self, block: Block) -> bool:
        return block.kind == "raw" or bool(block.seal and not block.pieces)

    def _item(self, block: Block, index: int) -> Raw:
        state, suffix = self.own_state(block.item), f"{self.labels.id}{index}"
        if block.kind == "raw":
            image = getattr(block.item, "image", None)
            return state | {"result": image.data} if image and image.data else state
        if block.kind == "reasoning":
            summary = [self._part(block)] if block.pieces else []
            sealed = {"encrypted_content": block.seal} if block.seal else {}
            return {"type": "reasoning", "id": f"rs_{suffix}", "summary": summary, **sealed}
        if block.kind in _PARTS:
            message = {"type": "message", "id": f"msg_{suffix}", "role": "assistant"}
            content = {"status": "completed", "content": [self._part(block)]}
            return message | content | picked(state, "phase")
        return {
            "type": "function_call" if block.kind == "call" else "custom_tool_call",
            "id": f"{'fc' if block.kind == 'call' else 'ctc'}_{suffix}",
            "call_id": block.id,
            "name": block.name,
            _STREAMS[block.kind][1]: block.text,
            "status": "incomplete" if block.cut else "completed",
            **picked(state, "namespace", "caller"),
        }

    def _part(self, block: Block) -> Raw:
        if block.kind == "reasoning":
            return {"type": "summary_text", "text": block.text}
        if block.kind == "refusal":
            return {"type": "refusal", "refusal": block.text}
        notes = [
            self.own_state(c) or {"type": "url_citation", **openai_server.url_citation(c)}
            for c in (block.item.citations if block.item else ())
            if c.url or self.own_state(c)
        ]
        return {"type": "output_text", "annotations": notes, "logprobs": [], "text": block.text}


def _add_logprobs(output: list[Raw], logprobs: Sequence[TokenLogprob]) -> None:
    """A response has one list for all of its text, so the last text part gets it."""
    parts = [item["content"][0] for item in output if item.get("type") == "message"]
    for part in [part for part in parts if "logprobs" in part][-1:]:
        part["logprobs"] = [openai_server.logprob(entry) for entry in logprobs]


def _usage(usage: Usage) -> Raw:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
