"""The fields that are read of a Responses event, and of a plain body."""

from typing import Any, Literal

from msgspec import Struct

from turnpipe_wire.decode.decoder import Raw

REFUSAL_DELTA = "response.refusal.delta"
# The kind of item that each type of delta belongs to.
DELTAS = {
    "response.output_text.delta": "message",
    REFUSAL_DELTA: "message",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning.delta": "reasoning",
    "response.function_call_arguments.delta": "function_call",
    "response.custom_tool_call_input.delta": "custom_tool_call",
}


class Response(Struct, gc=False):
    id: Any = None
    model: Any = None
    status: str | None = None
    output: list[Raw] | None = None
    usage: Any = None
    error: Any = None
    incomplete_details: Any = None
    service_tier: Any = None


class Event(Struct, gc=False):
    type: str
    delta: str | None = None
    output_index: int | None = None
    item_id: str | None = None
    item: Raw | None = None
    response: Response | None = None
    content_index: Any = None
    summary_index: Any = None
    text: str | None = None
    refusal: str | None = None
    arguments: Any = None
    input: str | None = None
    logprobs: Any = None
    error: Any = None


class PlainEvent(Struct, gc=False, forbid_unknown_fields=True):
    """An event that holds the next piece of text, reasoning or arguments, and nothing else."""

    type: Literal[tuple(DELTAS.keys() - {REFUSAL_DELTA})]  # type: ignore[valid-type]
    delta: str
    output_index: int | None = None
    item_id: str | None = None
    content_index: int | None = None
    summary_index: int | None = None
    sequence_number: int | None = None
    obfuscation: str | None = None
    logprobs: tuple[()] | None = None
