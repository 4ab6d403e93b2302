"""A function's parameters and docstring, as a schema and as a validator of arguments."""

import inspect
import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from types import NoneType, SimpleNamespace
from typing import Annotated, Any, get_type_hints
from weakref import WeakKeyDictionary

import msgspec

from turnpipe_wire.errors import RequestError

from .hints import json_schema
from .parse import parse_typed

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::|\n-{3,})$|:(?:param|return))",
    re.MULTILINE,
)
_SHOWN_DEFAULTS = (str, int, float, NoneType, Enum)
_BOUNDS = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern")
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
        declared = inspect.signature(function).parameters
        parameters = {name: found for name, found in declared.items() if name not in bound}
        hints = self._hints(inner, parameters.values())
        fields = [
            self._field(parameter, hints.get(name, Any), docstring[len(summary) :])
            for name, parameter in parameters.items()
        ]
        self._arguments = msgspec.defstruct(
            self.name, fields, kw_only=True, forbid_unknown_fields=True
        )
        self.schema = {k: v for k, v in json_schema(self._arguments).items() if k != "title"}

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments in the function's own types. Raises ValueError when they do not fit."""
        parsed = msgspec.structs.asdict(
            parse_typed(msgspec.json.encode(arguments), self._arguments)
        )
        return {name: value for name, value in parsed.items() if value is not msgspec.UNSET}

    def _hints(self, function: Any, parameters: Iterable[inspect.Parameter]) -> dict[str, Any]:
        """Only the parameters': a return type may be imported for type checkers alone."""
        routine = function if inspect.isroutine(function) else type(function).__call__
        written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        names = getattr(inspect.unwrap(routine), "__globals__", {})
        try:
            return get_type_hints(SimpleNamespace(__annotations__=written), names, None, True)
        except NameError as error:
            raise RequestError(f"cannot read the type hints of {self.name}: {error}") from None

    def _field(self, parameter: inspect.Parameter, hint: Any, sections: str) -> Any:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise RequestError(f"{self.name} cannot be a tool: {parameter} has no keyword")
        name, default = parameter.name, parameter.default
        notes = list(getattr(hint, "__metadata__", ()))
        if _is_pydantic_field(default):
            notes.append(default)
            default = parameter.empty if default.is_required() else _factory(default)
        elif default is not parameter.empty and not isinstance(default, _SHOWN_DEFAULTS):
            default = msgspec.UNSET  # Left out of the call, so the function's own applies.
        meta = _meta([note for note in notes if not isinstance(note, msgspec.Meta)])
        entries = (re.search(style.format(name=name), sections, re.M) for style in _ENTRY_STYLES)
        if entry := next(filter(None, entries), None):
            meta.setdefault("description", " ".join(entry[2].split()))
        if meta:
            hint = Annotated[hint, msgspec.Meta(**meta)]
        return (name, hint) if default is parameter.empty else (name, hint, default)


_known: WeakKeyDictionary[Any, dict[object, Signature]] = WeakKeyDictionary()


def signature_of(function: Callable[..., Any]) -> Signature:
    """Kept while the function lives, as reading one costs more than a whole model call's CPU.

    Methods and partials are made anew for each run, so they go by the function inside them.
    """
    inner, bound = function, None
    if isinstance(function, partial):
        inner, bound = function.func, (len(function.args), *function.keywords)
    plain = getattr(inner, "__func__", inner)
    if not inspect.isfunction(plain):
        return Signature(function)
    forms = _known.setdefault(plain, {})
    form = (plain is inner, bound, plain.__name__, inner.__doc__ or inspect.getdoc(inner))
    if form not in forms:
        forms[form] = Signature(function)
    return forms[form]


def _is_pydantic_field(value: object) -> bool:
    return hasattr(value, "is_required") and hasattr(value, "metadata")


def _factory(pydantic_field: Any) -> Any:
    return msgspec.field(
        default_factory=partial(pydantic_field.get_default, call_default_factory=True)
    )


def _meta(notes: list[Any]) -> dict[str, Any]:
    """A description and bounds, from a str, a pydantic `Field` or an annotated-types marker."""
    meta: dict[str, Any] = {}
    for note in notes:
        if isinstance(note, str):
            meta["description"] = note
        elif _is_pydantic_field(note):
            meta |= _meta([*note.metadata, note.description])
        else:
            meta |= {k: v for k in _BOUNDS if (v := getattr(note, k, None)) is not None}
    return meta
