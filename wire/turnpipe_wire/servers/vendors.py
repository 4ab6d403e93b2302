"""The companies that define the APIs, with their hosts and the rules for their keys."""

from collections.abc import Mapping

from msgspec import Struct


class Vendor(Struct, frozen=True, kw_only=True):
    """The company that defines an API. Its `name` is also its table in a config file."""

    name: str
    base_url: str
    default_model: str
    default_window: int = 200_000
    headers: Mapping[str, str] = {}

    key_variable: str
    key_header: str = "authorization"
    # Other servers share this vendor's variable, so its value goes to any `base_url`.
    key_goes_to_any_host: bool = False
    # A value that matches was issued by the vendor, and so goes only to the vendor's hosts.
    issued_key: str | None = None

    ignored_variable: str = ""
    own_headers_from_environment: Mapping[str, str] = {}


OPENAI = Vendor(
    name="openai",
    base_url="https://api.openai.com/v1",
    default_model="gpt-6.1-sol",
    default_window=400_000,
    key_variable="OPENAI_API_KEY",
    key_goes_to_any_host=True,
    issued_key=r"^sk-(proj|svcacct|admin)-|T3BlbkFJ",
    ignored_variable="OPENAI_BASE_URL",
    own_headers_from_environment={
        "openai-organization": "OPENAI_ORG_ID",
        "openai-project": "OPENAI_PROJECT_ID",
    },
)

ANTHROPIC = Vendor(
    name="anthropic",
    base_url="https://api.anthropic.com/v1",
    default_model="claude-opus-5-5",
    headers={"anthropic-version": "2026-10-21"},
    key_variable="ANTHROPIC_API_KEY",
    key_header="x-api-key",
    ignored_variable="ANTHROPIC_BASE_URL",
)

TYPESAFE = Vendor(
    name="typesafe",
    base_url="https://api.typesafe.ai/v1",
    default_model="jev-latest",
    key_variable="TYPESAFE_API_KEY",
    key_goes_to_any_host=True,
)
