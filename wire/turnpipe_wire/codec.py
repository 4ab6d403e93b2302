"""The contract between an API's folder and the rest of turnpipe. A codec does no I/O."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct

from .decode.decoder import Decoder
from .http.messages import HttpRequest
from .servers.target import Target
from .servers.vendors import Vendor
from .values.items import Item
from .values.request import LLMRequest


class Codec(Struct, frozen=True, kw_only=True):
    """All that is particular to one API."""

    api: str
    vendor: Vendor
    # The usual path of a model call, after `base_url`.
    path: str
    # This takes the request, its checked history and whether to ask for a stream. It returns the
    # HTTP request, without secrets, and a decoder for the reply to it.
    encode: Callable[[LLMRequest, Sequence[Item], Target, bool], tuple[HttpRequest, Decoder[Any]]]
    # A call's id is replaced on the way out unless it matches this.
    call_id: re.Pattern[str] = re.compile(".+")
    # The `kind` of each tool that the API takes, and the request options that it lacks.
    tool_kinds: tuple[str, ...] = ()
    missing_options: tuple[str, ...] = ()
    # The media that it has no form for, each as "image" or "file" and a field of `Media`.
    missing_media: tuple[tuple[str, str], ...] = ()
    # A pattern for the types of binary file that it reads, and whether a text file stays a file.
    file_types: str = "application/pdf"
    has_text_documents: bool = False
    # Which tool results can hold media. That of the others follows in a user message.
    media_in_results: Literal["all", "successes", "none"] = "all"
    # With one of these fields in `extra`, the server holds the start of the conversation.
    stored_history_fields: tuple[str, ...] = ()
    # The route that counts a request's tokens, and the fields of a body that it takes.
    count_path: str | None = None
    count_fields: tuple[str, ...] = ()
    # `turnpipe inspect` tells this API's replies from the others' by this pattern.
    reply_pattern: bytes | None = None
