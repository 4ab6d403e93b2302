"""Gives a UI tool arguments and structured output as they grow."""

from collections import defaultdict
from collections.abc import AsyncIterator

from turnpipe_stages.chain import Send
from turnpipe_wire.values.events import Event, PartialValue, Restart, TextDelta, ToolCallDelta
from turnpipe_wire.values.request import LLMRequest

from .partial_json import PartialJSON


class PartialValues:
    """A stage that parses JSON as it streams, for a UI to show.

    It follows each `ToolCallDelta` with a `PartialValue`, and each `TextDelta` too if the request
    has a schema.
    """

    async def __call__(self, request: LLMRequest, send: Send) -> AsyncIterator[Event]:
        parsers: dict[int | None, PartialJSON] = defaultdict(PartialJSON)
        async for event in send(request):
            yield event
            if type(event) is ToolCallDelta:
                index, name, text = event.index, event.name, event.fragment
            elif type(event) is TextDelta and request.schema is not None:
                index, name, text = None, None, event.text
            else:
                if type(event) is Restart:
                    parsers.clear()
                continue
            parser = parsers[index]
            if text and not parser.failed:
                parser.feed(text)
                if (value := parser.value) is not None:
                    yield PartialValue(value, index, name)
