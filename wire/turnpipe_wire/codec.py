"""The contract between an API's folder and the rest of turnpipe. A codec does no I/O."""

import re
from collections.abc import Callable, Sequence
from typing import Any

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
    # `turnpipe inspect` tells this API's replies from the others' by this pattern.
    reply_pattern: bytes | None = None
