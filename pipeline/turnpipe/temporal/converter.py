"""Carries turnpipe's values through Temporal, in the JSON that they are stored as anywhere."""

import dataclasses
from typing import Any

import msgspec
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultPayloadConverter,
    EncodingPayloadConverter,
    WorkflowSerializationContext,
)

import turnpipe
from turnpipe_wire.errors import RequestError
from turnpipe_wire.jsonio import encode
from turnpipe_wire.values.base import Value
from turnpipe_wire.values.items import ToolResult
from turnpipe_wire.values.request import LLMRequest

from ..tools.loop import RunDone

MAX_PAYLOAD = 2_000_000

# It stands for a history that no payload can hold. It has a result with no call, so that sending
# it is an error that says what to do, and not a conversation that has silently lost its past.
HISTORY_LEFT_OUT = LLMRequest(
    ToolResult("a history too large for a payload: read it with temporal.run_state(handle)", "")
)


class OversizedRunDone(RunDone, frozen=True, tag="run_done"):
    """An outcome that is whole in workflow code, but is returned without its history."""


async def check_size(value: object, what: str) -> None:
    """In an activity, refuse a value that Temporal would refuse on every retry.

    The size that counts is the stored one, which a payload codec or external storage changes.
    """
    converter = activity.client().data_converter
    # No sensible codec doubles a payload, so a smaller one is not encoded twice.
    if converter.external_storage or len(encode(value)) < MAX_PAYLOAD // 2:
        return
    info = activity.info()
    context = WorkflowSerializationContext(info.namespace, info.workflow_id or "")
    payloads = await converter.with_context(context).encode([value])
    if (size := sum(payload.ByteSize() for payload in payloads)) > MAX_PAYLOAD:
        raise RequestError(f"{what} is {size:,} bytes, and Temporal's limit is {MAX_PAYLOAD:,}")


class _ValueConverter(EncodingPayloadConverter):
    """Temporal's own JSON sorts keys, which would reorder a schema and change the request."""

    @property
    def encoding(self) -> str:
        return "json/turnpipe-1"

    def to_payload(self, value: Any) -> Payload | None:
        if not _holds_value(value):
            return None
        if isinstance(value, OversizedRunDone):
            value = RunDone(value.response, HISTORY_LEFT_OUT, value.usage)
        metadata = {"encoding": self.encoding.encode(), "type": type(value).__name__.encode()}
        return Payload(metadata=metadata, data=encode(value))

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        named = getattr(turnpipe, payload.metadata["type"].decode(), None)
        is_value = isinstance(named, type) and issubclass(named, Value)
        return msgspec.json.decode(payload.data, type=named if is_value else type_hint or Any)


def _holds_value(value: Any) -> bool:
    if isinstance(value, Value):
        return True
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list | tuple) and any(map(_holds_value, value))


class _PayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        others = DefaultPayloadConverter.default_encoding_payload_converters
        super().__init__(_ValueConverter(), *others)


DATA_CONVERTER = DataConverter(payload_converter_class=_PayloadConverter)
