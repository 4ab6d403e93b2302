"""The registry of APIs. Each has a folder here, whose `CODEC` is imported on first use."""

from importlib import import_module
from typing import Literal, TypeAlias

from turnpipe_wire.codec import Codec

APIS = {
    "responses": "turnpipe_wire.apis.responses",
    "chat_completions": "turnpipe_wire.apis.chat_completions",
    "messages": "turnpipe_wire.apis.messages",
}
# The same names, for type checkers.
Api: TypeAlias = Literal["responses", "chat_completions", "messages"]

DEFAULT_API: Api = "responses"


def codec_for(api: str) -> Codec:
    codec: Codec = import_module(APIS[api]).CODEC
    return codec
