"""A function's parameters and docstring, as a schema and as a validator of arguments."""

import inspect
import re
from collections.abc import Callable, Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints
from weakref import WeakKeyDictionary

from turnpipe_wire.errors import RequestError

from .arguments import Argument, argument_groups, merged_schema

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
        declared = inspect.signature(function).parameters
        parameters = {name: found for name, found in declared.items() if name not in bound}
        hints = self._hints(inner, parameters.values())
        described = [
            self._described(parameter, hints.get(name, Any), docstring[len(summary) :])
            for name, parameter in parameters.items()
        ]
        self._groups = argument_groups(self.name, described)
        self.schema = merged_schema(self._groups, list(parameters))

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments in the function's own types. Raises ValueError when they do not fit."""
        first, *others = self._groups
        validated: dict[str, Any] = {}
        for group in others:
            names = group.schema["properties"]
            validated |= group.validate({k: v for k, v in arguments.items() if k in names})
            arguments = {k: v for k, v in arguments.items() if k not in names}
        return validated | first.validate(arguments)

    def _hints(self, function: Any, parameters: Iterable[inspect.Parameter]) -> dict[str, Any]:
        """Only the parameters': a return type may be imported for type checkers alone."""
        routine = function if inspect.isroutine(function) else type(function).__call__
        written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        names = getattr(inspect.unwrap(routine), "__globals__", {})
        try:
            return get_type_hints(SimpleNamespace(__annotations__=written), names, None, True)
        except NameError as error:
            raise RequestError(f"cannot read the type hints of {self.name}: {error}") from None

    def _described(self, parameter: inspect.Parameter, hint: Any, sections: str) -> Argument:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise RequestError(f"{self.name} cannot be a tool: {parameter} has no keyword")
        name = parameter.name
        notes = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, str)]
        entries = (re.search(style.format(name=name), sections, re.M) for style in _ENTRY_STYLES)
        entry = next(filter(None, entries), None)
        description = notes[-1] if notes else " ".join(entry[2].split()) if entry else None
        return Argument(name, hint, parameter.default, description)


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
