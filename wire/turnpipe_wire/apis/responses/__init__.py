"""OpenAI's Responses API."""

import re
from collections.abc import Sequence

from turnpipe_wire.codec import OPENAI, Body, Codec, Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest

from .decode import ResponsesDecoder
from .encode import encode


def _open(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> tuple[Body, ResponsesDecoder]:
    return encode(request, history, target), ResponsesDecoder(target.origin)


CODEC = Codec(
    api="responses",
    vendor=OPENAI,
    path="responses",
    signature=rb'"response[."]|"output"',
    call_id=re.compile(".{1,64}"),
    tool_kinds=("function", "custom", "web_search", "image_generation"),
    missing_options=("stop", "seed"),
    open=_open,
)
