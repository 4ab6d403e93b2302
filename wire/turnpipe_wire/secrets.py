"""Keeps the key and header values out of everything that an application may log or store."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NoReturn
from urllib.parse import quote

REDACTED = "[redacted]"
_KEY_LENGTH = 8
_PLAIN = re.compile(r"[A-Za-z0-9_.-]+")  # No escaping changes such a value.
_TOKEN = re.compile(r"[^\s=;,&?\"]{20,}")
_SCHEME = re.compile(r"(?i)^(bearer|basic|token|key|api-?key) +")


def unprefixed(value: str) -> str:
    """A header's value without its scheme, such as "Bearer"."""
    return _SCHEME.sub("", value) if " " in value else value


def tokens_in(text: str) -> list[str]:
    """Return the words of a header's value or a URL's query that are as long as a token."""
    return _TOKEN.findall(text)


class Secrets:
    """The secret values of one attempt. It finds them as they are, JSON-escaped or URL-quoted."""

    def __init__(self, values: Iterable[str]) -> None:
        # A server may echo "Bearer abc" or "session=abc" as just "abc".
        self._values = {part for value in values if value for part in _parts(value)}
        self._keys = [value for value in self._values if len(value) >= _KEY_LENGTH]

    def __bool__(self) -> bool:
        return bool(self._values)

    def __reduce__(self) -> NoReturn:
        raise TypeError("this object holds credentials, so it cannot be pickled")

    def has_key_in(self, text: str) -> bool:
        for key in self._keys:  # noqa: SIM110 (`any` costs three times as much)
            if key in text:
                return True
        return False

    def are_echoed_by(self, value: str) -> bool:
        """Whether a header's value is a secret, or holds one that is long enough to be a key."""
        return unprefixed(value) in self._values or self.redact_keys(value) != value

    def redact_keys(self, text: str) -> str:
        """Take out the values that are long enough to be keys. This suits a model's own words."""
        for form in self._key_forms:
            text = text.replace(form, REDACTED)
        return text

    def redact(self, text: str) -> str:
        """Take out every value. One as short as "1" goes only where it is a word of its own."""
        text = self.redact_keys(text)
        for form in escaped_forms(self._values.difference(self._keys)):
            if form in text:
                text = re.sub(rf"(?<![\w.]){re.escape(form)}(?!\.?\w)", REDACTED, text)
        return text

    @cached_property
    def _key_forms(self) -> list[str]:
        return escaped_forms(self._keys)


def _parts(value: str) -> list[str]:
    return (
        [value, unprefixed(value), *tokens_in(value)] if " " in value or "=" in value else [value]
    )


def escaped_forms(values: Iterable[str]) -> list[str]:
    """Return each value as it is, in JSON and in a URL.

    The longest come first, since one value may hold another.
    """
    forms = set(values)
    for value in [value for value in forms if not _PLAIN.fullmatch(value)]:
        escaped = json.dumps(value)[1:-1]
        forms |= {escaped, escaped.replace("/", "\\/"), quote(value, safe="")}
    return sorted(forms, key=len, reverse=True)
