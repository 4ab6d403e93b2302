"""Anthropic's Messages API."""

import re
from collections.abc import Sequence

from turnpipe_wire.codec import Body, Codec, Target, Vendor
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest

from .decode import MessagesDecoder
from .encode import encode


def _open(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> tuple[Body, MessagesDecoder]:
    body, prefix_digest = encode(request, history, target)
    return body, MessagesDecoder(target.origin, prefix_digest)


CODEC = Codec(
    api="messages",
    vendor=Vendor(
        name="anthropic",
        base_url="https://api.anthropic.com/v1",
        default_model="claude-opus-5-5",
        default_window=200_000,
        key_variable="ANTHROPIC_API_KEY",
        key_goes_to_any_host=False,
        key_header="x-api-key",
        ignored_variable="ANTHROPIC_BASE_URL",
        headers={"anthropic-version": "2026-10-21"},
    ),
    path="messages",
    signature=rb'"message_start"|"content_block|"stop_reason"',
    call_id=re.compile("[A-Za-z0-9_-]{1,64}"),
    tool_kinds=("function", "web_search"),
    missing_options=("seed",),
    open=_open,
)
