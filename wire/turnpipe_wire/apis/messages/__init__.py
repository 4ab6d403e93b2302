"""Anthropic's Messages API."""

import re
from collections.abc import Sequence

from turnpipe_wire.codec import Codec
from turnpipe_wire.encode.post import post
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.servers.target import Target
from turnpipe_wire.servers.vendors import ANTHROPIC
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest

from .decode import MessagesDecoder
from .encode import encode

_PATH = "messages"


def _encode(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> tuple[HttpRequest, MessagesDecoder]:
    body, turns = encode(request, history, target)
    decoder = MessagesDecoder(target.issuer, turns.prefix_digest, turns.has_documents)
    return post(_PATH, body, request, target, streaming), decoder


CODEC = Codec(
    api="messages",
    vendor=ANTHROPIC,
    path=_PATH,
    reply_pattern=rb'"message_start"|"content_block|"stop_reason"',
    call_id=re.compile("[A-Za-z0-9_-]{1,64}"),
    tool_kinds=("function", "web_search"),
    missing_options=("seed", "logprobs"),
    has_text_documents=True,
    media_in_results="successes",
    count_path="messages/count_tokens",
    count_fields=(
        *("model", "messages", "system", "tools", "tool_choice", "thinking", "output_config"),
        *("cache_control", "mcp_servers", "context_management"),
    ),
    encode=_encode,
)
