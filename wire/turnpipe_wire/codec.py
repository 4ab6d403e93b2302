"""What one API's folder provides, and what it is told about the endpoint."""

import re
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeAlias, TypeGuard

from msgspec import Struct

from .decode.decoder import Decoder
from .servers.profile import Profile
from .values.items import Item, Opaque
from .values.request import LLMRequest

APIS = ("responses", "chat_completions", "messages")

Body: TypeAlias = dict[str, Any]


class Target(Struct, frozen=True):
    """`origin` tells this API and base URL from all others, and is stamped on opaque state."""

    origin: str
    profile: Profile

    def issued(self, opaque: Opaque | None) -> TypeGuard[Opaque]:
        return opaque is not None and opaque.origin == self.origin


class Vendor(Struct, frozen=True, kw_only=True):
    """The company that defines an API. Its `name` is also its table in a config file."""

    name: str
    base_url: str
    default_model: str
    default_window: int
    key_variable: str
    key_goes_to_any_host: bool
    key_header: str
    key_prefix: str = ""
    ignored_variable: str
    headers: Mapping[str, str] = {}
    own_headers_from_environment: Mapping[str, str] = {}


class Codec(Struct, frozen=True, kw_only=True):
    api: str
    vendor: Vendor
    path: str
    signature: bytes  # A pattern that tells its replies from those of the other APIs.
    call_id: re.Pattern[str]
    tool_kinds: tuple[str, ...]
    missing_options: tuple[str, ...]
    # Takes the request, its checked history and whether to stream.
    # Gives the body, and a decoder for the reply to that body.
    open: Callable[[LLMRequest, Sequence[Item], Target, bool], tuple[Body, Decoder[Any]]]


OPENAI = Vendor(
    name="openai",
    base_url="https://api.openai.com/v1",
    default_model="gpt-6.1-sol",
    default_window=400_000,
    key_variable="OPENAI_API_KEY",
    key_goes_to_any_host=True,
    key_header="authorization",
    key_prefix="Bearer ",
    ignored_variable="OPENAI_BASE_URL",
    own_headers_from_environment={
        "openai-organization": "OPENAI_ORG_ID",
        "openai-project": "OPENAI_PROJECT_ID",
    },
)


def codec_for(api: str) -> Codec:
    codec: Codec = import_module(f"{__package__}.apis.{api}").CODEC
    return codec
