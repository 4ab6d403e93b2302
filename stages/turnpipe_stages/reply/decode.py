"""The last stage: one attempt at a request, with the built-in steps applied to its reply.

The steps are plain functions. As generators they would each cost every delta a suspension, and
only the end of a reply and the fragments of its calls concern them.
"""

from collections.abc import AsyncIterator

from turnpipe_stages.chain import Send
from turnpipe_wire.client import WireClient
from turnpipe_wire.decode.signals import CallFragment, End
from turnpipe_wire.values.events import Event, ToolCallDelta
from turnpipe_wire.values.request import LLMRequest

from .account_usage import account_usage
from .assemble_tool_calls import CallAssembler
from .decode_wire_names import encode_wire_names, renamed
from .normalize_finish import normalize_finish


class CallModel:
    def __init__(self, wire: WireClient) -> None:
        self._wire = wire

    def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        request, own_names = encode_wire_names(request)
        steps = _ReplySteps(request, own_names, send.info.endpoint)
        return self._wire.exchange(request, send.streaming, steps)


class _ReplySteps:
    def __init__(self, request: LLMRequest, own_names: dict[str, str], endpoint: str) -> None:
        self._request = request
        self._own_names = own_names
        self._endpoint = endpoint
        self._calls: CallAssembler | None = None

    def preview(self, fragment: CallFragment) -> ToolCallDelta | None:
        if self._calls is None:
            self._calls = CallAssembler({tool.name for tool in self._request.tools})
        delta = self._calls.add(fragment)
        return renamed(delta, self._own_names) if self._own_names else delta

    def conclude(self, end: End) -> list[Event]:
        if self._calls:
            self._calls.place(end)
        if self._own_names:
            end.output = [renamed(item, self._own_names) for item in end.output]
        account_usage(end, self._request.max_output_tokens)
        return normalize_finish(end, self._endpoint)
