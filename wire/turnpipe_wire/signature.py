"""A function's parameters and docstring, as a schema and as a validator of arguments."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, get_type_hints

import msgspec

from .errors import RequestError
from .schema import json_schema, parse_typed

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::|\n-{3,})$|:(?:param|return))",
    re.MULTILINE,
)
_ENTRY_STYLES = (
    r"^():param (?:\S+ )?{name}:(.*(?:\n[ ]+.*)*)",  # Sphinx
    r"^([ ]+){name}(?: \(.*?\))?:(.*(?:\n\1[ ]+.*)*)",  # Google
    r"^(){name}(?: ?:.*)?((?:\n[ ]+.*)+)",  # NumPy
)


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        inner = function.func if isinstance(function, partial) else function
        # What a partial has bound is the application's, and not for the model to override.
        bound = function.keywords if isinstance(function, partial) else {}
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        docstring = inspect.getdoc(inner) or ""
        summary = _SECTION.split(docstring)[0]
        self.description = summary.strip()
        try:
            annotated = inner if inspect.isroutine(inner) else type(inner).__call__
            hints = get_type_hints(annotated, include_extras=True)
        except NameError as error:
            raise RequestError(f"cannot read the type hints of {self.name}: {error}") from None
        fields = [
            self._field(parameter, hints.get(name, Any), docstring[len(summary) :])
            for name, parameter in inspect.signature(function).parameters.items()
            if name not in bound
        ]
        self._arguments = msgspec.defstruct(
            self.name, fields, kw_only=True, forbid_unknown_fields=True
        )
        self.schema = {k: v for k, v in json_schema(self._arguments).items() if k != "title"}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments in the function's own types. Raises ValueError when they do not fit."""
        return msgspec.structs.asdict(parse_typed(msgspec.json.encode(arguments), self._arguments))

    def _field(self, parameter: inspect.Parameter, hint: Any, sections: str) -> Any:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise RequestError(f"{self.name} cannot be a tool: {parameter} has no keyword")
        for style in _ENTRY_STYLES:
            if entry := re.search(style.format(name=parameter.name), sections, re.MULTILINE):
                hint = Annotated[hint, msgspec.Meta(description=" ".join(entry[2].split()))]
                break
        default = parameter.default
        if default is parameter.empty:
            return parameter.name, hint
        if type(default).__hash__ is None:  # msgspec takes a mutable default only from a factory
            default = msgspec.field(default_factory=lambda: parameter.default)
        return parameter.name, hint, default
