"""OpenAI's Chat Completions API, and the many servers that imitate it."""

import re
from collections.abc import Sequence

from turnpipe_wire.codec import OPENAI, Body, Codec, Target
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest

from .decode import MAX_ID_LENGTH, ChatDecoder
from .encode import encode


def _open(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> tuple[Body, ChatDecoder]:
    decoder = ChatDecoder(target.origin, target.profile.accept_done_without_finish)
    return encode(request, history, target, streaming), decoder


CODEC = Codec(
    api="chat_completions",
    vendor=OPENAI,
    path="chat/completions",
    signature=rb'"choices"|"chat\.completion',
    call_id=re.compile(f".{{1,{MAX_ID_LENGTH}}}"),
    tool_kinds=("function",),
    missing_options=(),
    open=_open,
)
