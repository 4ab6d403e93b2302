"""What OpenAI's two APIs spell the same way in their server role."""

from typing import Any

from turnpipe_wire.decode.decoder import Raw, member
from turnpipe_wire.errors import RequestError
from turnpipe_wire.serve.fields import (
    base64_bytes,
    need,
    parse_json,
    refuse_rest,
    take,
    unsupported,
)
from turnpipe_wire.serve.importer import Importer
from turnpipe_wire.serve.renderer import Failure
from turnpipe_wire.values.items import Citation
from turnpipe_wire.values.media import File, Image
from turnpipe_wire.values.request import TOOL_MODES
from turnpipe_wire.values.response import TokenLogprob
from turnpipe_wire.values.tools import AnyTool, CustomTool, Tool

HARMLESS = {
    *("user", "safety_identifier", "metadata"),
    *("prompt_cache_options", "content.prompt_cache_breakpoint"),
}
ACCOUNT = {"store", "service_tier", "prompt_cache_retention"}
TUNING = {"frequency_penalty", "presence_penalty", "top_k", "min_p"}
TUNING |= {"tools.defer_loading", "content.input_audio"}
DEFAULTS: dict[str, tuple[Any, ...]] = {
    "store": (False,),
    "service_tier": ("auto", "default"),
    "prompt_cache_retention": ("in_memory", "in-memory"),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "top_logprobs": (0,),
    "tools.defer_loading": (False,),
    "content.detail": ("auto",),
}
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


def read_options(body: Raw, importer: Importer) -> None:
    importer.options.update(
        temperature=take(body, "temperature", int, float),
        top_p=take(body, "top_p", int, float),
        parallel_tool_calls=take(body, "parallel_tool_calls", bool),
    )
    if key := take(body, "prompt_cache_key", str):
        importer.spell({"prompt_cache_key": key}, cache_key=key)


def spell_output(importer: Importer, form: Any, verbosity: Any = None) -> None:
    """Note how OpenAI's APIs say an output's *form*, which is given as Responses has it."""
    others = [api for api in ("responses", "chat_completions") if api != importer.api]
    for api in others:
        is_chat = api == "chat_completions"
        if type(schema := member(form, "schema")) is dict:
            inner = {key: value for key, value in form.items() if key != "type"}
            chat = {"response_format": {"type": "json_schema", "json_schema": inner}}
            responses = {"text": {"format": {"type": "json_schema", **inner}}}
            importer.spell_for(api, chat if is_chat else responses, schema=schema)
        elif form == {"type": "json_object"}:
            fields = {"response_format": form} if is_chat else {"text": {"format": form}}
            importer.spell_for(api, fields, "text.format" if is_chat else "response_format")
        if verbosity and verbosity != "medium":
            fields = {"verbosity": verbosity}
            name = "text.verbosity" if is_chat else "verbosity"
            importer.spell_for(api, fields if is_chat else {"text": fields}, name)


def function_tool(raw: Raw, importer: Importer) -> Tool:
    return Tool(
        need(raw, "name", str),
        take(raw, "description", str) or "",
        take(raw, "parameters", dict) or {},
        bool(take(raw, "strict", bool)),
        importer.note(raw, "tools"),
    )


def custom_tool(raw: Raw) -> CustomTool:
    name, description = need(raw, "name", str), take(raw, "description", str) or ""
    form = take(raw, "format", dict) or {}
    refuse_rest(raw)
    if form.get("type") in (None, "text"):
        return CustomTool(name, description)
    if form["type"] != "grammar":
        raise unsupported(f"format: {form['type']}")
    grammar = take(form, "grammar", dict) or form
    syntax = need(grammar, "syntax", str)
    if syntax not in ("lark", "regex"):
        raise RequestError("`syntax` must be lark or regex")
    return CustomTool(name, description, need(grammar, "definition", str), syntax)


def read_tool_choice(body: Raw, importer: Importer) -> None:
    """A choice that `LLMRequest` cannot express stays in the body."""
    choice = body.get("tool_choice")
    if type(choice) is dict and (kind := choice.get("type")) in ("function", "custom"):
        named = choice.get(kind, choice)
        choice = named.get("name") if type(named) is dict else None
        tools: list[AnyTool] = importer.options["tools"]
        if choice in TOOL_MODES or not any(tool.name == choice for tool in tools):
            return
    elif choice not in TOOL_MODES:
        return
    del body["tool_choice"]
    importer.options["tool_choice"] = choice


def arguments_of(text: str | Raw | None) -> Raw:
    if not isinstance(text, str):
        return text or {}
    arguments = parse_json(text.encode(), "`arguments`") if text.strip() else None
    if arguments is not None and type(arguments) is not dict:
        raise RequestError("`arguments` must be a JSON object")
    return arguments or {}


def image(url: str | None, file_id: str | None, detail: str | None) -> Image:
    detail = None if detail == "auto" else detail
    if url and url.startswith("data:"):
        return Image(*_inline(url), detail=detail)
    return Image(url=url, file_id=file_id, detail=detail)


def file(raw: Raw) -> File:
    inline = take(raw, "file_data", str)
    data, media_type = _inline(inline) if inline else (None, None)
    url, file_id = take(raw, "file_url", str), take(raw, "file_id", str)
    return File(data, media_type, url, file_id, filename=take(raw, "filename", str))


def _inline(text: str) -> tuple[bytes, str | None]:
    """Read a data URL, or base64 alone."""
    head, _, data = text.partition(",") if text.startswith("data:") else ("", "", text)
    return base64_bytes(data), head.removeprefix("data:").partition(";")[0] or None


def url_citation(citation: Citation, offset: int = 0) -> Raw:
    span = {"start_index": offset + citation.start, "end_index": offset + citation.end}
    return {"url": citation.url, "title": citation.title or "", **span}


def logprob(entry: TokenLogprob, with_top: bool = True) -> Raw:
    wire = {"token": entry.token, "logprob": entry.logprob, "bytes": list(entry.token.encode())}
    return wire | {"top_logprobs": [logprob(top, False) for top in entry.top]} if with_top else wire


def error_body(failure: Failure) -> Raw:
    kind = "server_error" if failure.status >= 500 else "invalid_request_error"
    kind = _ERROR_TYPES.get(failure.status, kind)
    kind = failure.code if failure.code == "insufficient_quota" else kind
    return {
        "error": {"message": failure.message, "type": kind, "param": None, "code": failure.code}
    }
