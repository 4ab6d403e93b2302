"""OpenAI's Chat Completions API, and the many servers that imitate it."""

import re
from collections.abc import Sequence

from turnpipe_wire.codec import Codec
from turnpipe_wire.encode.post import post
from turnpipe_wire.http.messages import HttpRequest
from turnpipe_wire.servers.target import Target
from turnpipe_wire.servers.vendors import OPENAI
from turnpipe_wire.values.items import Item
from turnpipe_wire.values.request import LLMRequest

from .decode import MAX_ID_LENGTH, ChatDecoder
from .encode import encode

_PATH = "chat/completions"


def _encode(
    request: LLMRequest, history: Sequence[Item], target: Target, streaming: bool
) -> tuple[HttpRequest, ChatDecoder]:
    body = encode(request, history, target, streaming)
    decoder = ChatDecoder(target.issuer, target.profile.accept_done_without_finish)
    return post(_PATH, body, request, target, streaming), decoder


CODEC = Codec(
    api="chat_completions",
    vendor=OPENAI,
    path=_PATH,
    reply_pattern=rb'"choices"|"chat\.completion',
    call_id=re.compile(f".{{1,{MAX_ID_LENGTH}}}"),
    tool_kinds=("function", "custom"),
    missing_media=(("image", "file_id"), ("file", "url")),
    media_in_results="none",
    encode=_encode,
)
