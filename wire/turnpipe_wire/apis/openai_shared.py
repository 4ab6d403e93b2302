"""What OpenAI's two APIs spell the same way."""

import hashlib
import re
from itertools import takewhile
from typing import Any

import msgspec

from turnpipe_wire.decode.decoder import member, text_or_none
from turnpipe_wire.encode.base64_string import base64_string
from turnpipe_wire.encode.post import JsonObject, cache_mark
from turnpipe_wire.jsonio import encode as to_json
from turnpipe_wire.schema.adapt import adapted
from turnpipe_wire.schema.dialect import COMMON_FORMATS, StrictMode
from turnpipe_wire.schema.hints import Schema
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Citation, Content, Opaque, ToolResult, text_of
from turnpipe_wire.values.media import File, Media
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import Tool

_MAX_CACHE_KEY = 64
_STRICT = StrictMode(
    keywords=frozenset(
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
        | {"minItems", "maxItems"}
    ),
    formats=COMMON_FORMATS,
    optional_properties=False,
    recursion=True,
)


def data_url(media: Media) -> msgspec.Raw:
    return base64_string(media, f"data:{media.media_type};base64,")


def inline_file(file: File) -> JsonObject:
    return {"filename": file.filename or "file.pdf", "file_data": data_url(file)}


def result_content(result: ToolResult) -> Content:
    """Neither API has an error flag, so the text has to say it."""
    content = result.content
    if result.is_error and text_of(content)[:5].lower() != "error":
        return f"Error: {content}" if isinstance(content, str) else ["Error: ", *content]
    return content


def joined_content(contents: list[Any], text_type: str) -> Any:
    """Join the wire content of several messages. *text_type* is the `type` of a text part."""
    texts = list(takewhile(lambda content: isinstance(content, str), contents))
    if len(texts) == len(contents):
        return "\n\n".join(texts)
    contents = ["\n\n".join(texts), *contents[len(texts) :]] if texts else contents
    as_parts = ([{"type": text_type, "text": c}] if isinstance(c, str) else c for c in contents)
    return [part for parts in as_parts for part in parts]


def parameters_of(tool: Tool, target: Target) -> tuple[Schema, bool]:
    """Return its schema as this server takes it, and whether that is strict."""
    return adapted(tool.parameters, target.dialect, _STRICT if tool.strict else None, tool.name)


def schema_format(schema: Schema, target: Target) -> JsonObject:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "output"))[:64]
    schema, strict = adapted(schema, target.dialect, _STRICT)
    return {"name": name, "schema": schema, "strict": strict}


def short_cache_key(key: str) -> str:
    return hashlib.sha256(to_json(key)).hexdigest() if len(key) > _MAX_CACHE_KEY else key


def add_cache_mark(body: JsonObject, request: LLMRequest, target: Target) -> None:
    """Most models on these APIs cache by themselves. Gateways pass a mark on to the others."""
    ttl = target.profile.cache if request.cache is None else request.cache
    if ttl and target.model.caches_when_asked:
        body["cache_control"] = cache_mark(ttl)


def instructions_for(request: LLMRequest, target: Target) -> str | None:
    """A server that only knows JSON mode has to be told the schema in words."""
    if request.schema is None or target.profile.structured_output != "json_object":
        return request.instructions
    schema = msgspec.json.encode(request.schema).decode()
    demand = f"Answer with one JSON object that fits this JSON Schema: {schema}"
    return f"{request.instructions}\n\n{demand}" if request.instructions else demand


def citation(annotation: Any, offset: int, opaque: Opaque | None = None) -> Citation:
    """*offset* is where the annotated part starts in its message."""
    start, end = (
        offset + index if type(index := member(annotation, key)) is int else offset
        for key in ("start_index", "end_index")
    )
    title = text_or_none(member(annotation, "title") or member(annotation, "filename"))
    return Citation(start, end, text_or_none(member(annotation, "url")), title, opaque)
