"""What `LLMRequest.from_wire` found in a request and has no name for."""

from typing import Any

from .base import Value


class Spelling(Value, frozen=True):
    """The exact `fields` that some of a request's `options` were read from.

    With `api`, they are how that other API says the same, and may stand for an `essential` field.
    """

    options: dict[str, Any]
    fields: dict[str, Any]
    api: str | None = None
    essential: str | None = None


class Imported(Value, frozen=True):
    """The parts of an imported request that only `api` understands.

    `fields` go into the body again on that API, and so do `spellings` while their options are
    unchanged. `essential` names what no other API can be sent without changing the answer.
    """

    api: str
    fields: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies it)
    spellings: tuple[Spelling, ...] = ()
    essential: tuple[str, ...] = ()
