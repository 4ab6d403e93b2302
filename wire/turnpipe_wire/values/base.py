"""The base of everything that can be stored as JSON."""

import re

import msgspec


def _snake_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-zM])(?=[A-Z][a-z])", "_", class_name).lower()


class Value(msgspec.Struct, frozen=True, omit_defaults=True):
    """Immutable, and equal to itself after a JSON round trip."""


class Tagged(Value, frozen=True, tag=_snake_case):
    """A member of a union. Its JSON has a `type`, which is its class name in snake case."""
