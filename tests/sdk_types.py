"""Checks a body against the official SDKs' parameter types, unknown keys included."""

import collections.abc as abc
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035

_PARAMS = {
    "responses": response_create_params.ResponseCreateParamsStreaming,
    "chat_completions": completion_create_params.CompletionCreateParamsStreaming,
    "messages": message_create_params.MessageCreateParamsStreaming,
}


def sdk_problem(api, body, params=None):
    if params:
        return _problem(body, params, "body")
    return _problem(body | {"stream": True}, _PARAMS[api], "body")


def _how_close(problem):
    return problem.rfind(":") - 3 * (".type:" in problem)


@cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _problem(value, kind, path):
    kind = getattr(kind, "__value__", kind)
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return None
    if origin in (Required, NotRequired, Annotated):
        return _problem(value, arguments[0], path)
    if origin in (Union, UnionType):
        problems = [_problem(value, member, path) for member in arguments]
        return None if None in problems else max(problems, key=_how_close)
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        wrong = [_problem(v, fields[k], f"{path}.{k}") for k, v in value.items() if k in fields]
        wrong += [f"{path}.{key}: unknown" for key in value if key not in fields]
        required = [key for key, hint in fields.items() if get_origin(hint) is Required]
        wrong += [f"{path}.{key}: missing" for key in required if key not in value]
        return next(filter(None, wrong), None)
    is_sequence = origin in (list, abc.Iterable, abc.Sequence) or "SequenceNotStr" in str(origin)
    if is_sequence and isinstance(value, list):
        wrong = (_problem(entry, arguments[0], f"{path}[{n}]") for n, entry in enumerate(value))
        return next(filter(None, wrong), None)
    if origin in (dict, abc.Mapping) and isinstance(value, dict):
        wrong = (_problem(v, arguments[1], f"{path}.{k}") for k, v in value.items())
        return next(filter(None, wrong), None)
    if origin is Literal and value in arguments:
        return None
    if type(value) is kind or (kind is float and type(value) is int):
        return None
    return f"{path}: unexpected {type(value).__name__}"
