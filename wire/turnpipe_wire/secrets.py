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


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        # A server may echo "Bearer abc" as just "abc".
        self._values = {
            part for value in values if value for part in (value, _SCHEME.sub("", value))
        }

    def __bool__(self) -> bool:
        return bool(self._values)

    def __reduce__(self) -> NoReturn:
        raise TypeError("this object holds credentials, so it cannot be pickled")

    @cached_property
    def keys(self) -> "Secrets":
        """For a reply's own data: a value as short as "1" is no key, and is better left alone."""
        longer = Secrets(())
        longer._values = {value for value in self._values if len(value) >= _KEY_LENGTH}
        return longer

    def appear_in(self, text: str) -> bool:
        return any(map(text.__contains__, self._values))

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
