"""Makes tracebacks, reprs and pickles show the names that users import."""

from collections.abc import Iterable
from typing import Any


def publish(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Move the classes among *names* to the public module whose globals are *namespace*."""
    for name in names:
        if isinstance(value := namespace.get(name), type):
            value.__module__ = namespace["__name__"]
