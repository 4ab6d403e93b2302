"""Keeps the key and header values out of everything that an application may log or store."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from typing import NoReturn
from urllib.parse import quote

REDACTED = "[redacted]"
_KEY_LENGTH = 8
_SCHEME = re.compile(r"(?i)^(bearer|basic|token|key|api-?key) +")


def unprefixed(value: str) -> str:
    """A header's value without its scheme, such as "Bearer"."""
    return _SCHEME.sub("", value) if " " in value else value


class Secrets:
    """The secret values of one attempt. It finds them as they are, JSON-escaped or URL-quoted."""

    def __init__(self, values: Iterable[str]) -> None:
        # A server may echo "Bearer abc" as just "abc".
        self._values = {part for value in values if value for part in (value, unprefixed(value))}

    def __bool__(self) -> bool:
        return bool(self._values)

    def __reduce__(self) -> NoReturn:
        raise TypeError("this object holds credentials, so it cannot be pickled")

    @cached_property
    def keys(self) -> "Secrets":
        """The values long enough to be keys. Only these are taken out of a model's words."""
        longer = Secrets(())
        longer._values = {value for value in self._values if len(value) >= _KEY_LENGTH}
        return longer

    def appear_in(self, text: str) -> bool:
        return any(map(text.__contains__, self._values))

    def are_echoed_by(self, value: str) -> bool:
        """Whether a header's value is a secret, or holds one that is long enough to be a key."""
        return unprefixed(value) in self._values or self.keys.redact(value) != value

    def redact(self, text: str) -> str:
        return self._pattern.sub(REDACTED, text) if self._values else text

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        forms = set()
        for value in self._values:
            escaped = json.dumps(value)[1:-1]
            forms |= {value, escaped, escaped.replace("/", "\\/"), quote(value, safe="")}
        # A value as short as "1" would blot out parts of unrelated words and numbers.
        return re.compile(
            "|".join(
                re.escape(form)
                if len(form) >= _KEY_LENGTH
                else rf"(?<![\w.]){re.escape(form)}(?!\.?\w)"
                for form in sorted(forms, key=len, reverse=True)
            )
        )
