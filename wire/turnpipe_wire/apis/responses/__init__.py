"""OpenAI's Responses API."""

import re
from collections.abc import Sequence

from turnpipe_wire.codec import Codec
from turnpipe_wire.encode.post import post
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.servers.target import Target
from turnpipe_wire.servers.vendors import OPENAI
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest

from .decode import ResponsesDecoder
from .encode import encode

_PATH = "responses"


def _encode(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> tuple[HttpRequest, ResponsesDecoder]:
    body = encode(request, history, target)
    return post(_PATH, body, request, target, streaming), ResponsesDecoder(target.issuer)


CODEC = Codec(
    api="responses",
    vendor=OPENAI,
    path=_PATH,
    reply_pattern=rb'"response[."]|"output"',
    call_id=re.compile(".{1,64}"),
    tool_kinds=("function", "custom", "web_search", "image_generation"),
    missing_options=("stop", "seed"),
    file_types=r"application/(pdf|rtf|msword|vnd\.(ms-|openxmlformats|oasis|apple).+)",
    stored_history_fields=("previous_response_id", "conversation"),
    count_path="responses/input_tokens",
    count_fields=(
        *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls"),
        *("text", "reasoning", "previous_response_id", "conversation"),
    ),
    encode=_encode,
)
