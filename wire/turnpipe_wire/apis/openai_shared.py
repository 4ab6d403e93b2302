"""What OpenAI's two APIs spell the same way."""

import re
from typing import Any

import msgspec

from turnpipe_wire.decode.decoder import member, text_or_none
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.schema.hints import Schema
from turnpipe_wire.schema.strict import COMMON_FORMATS, Dialect, strict_if_possible
from turnpipe_wire.servers.target import Target
from turnpipe_wire.values.items import Citation, Content, Opaque, ToolResult, text_of
from turnpipe_wire.values.media import File, Media
from turnpipe_wire.values.request import LLMRequest

STRICT = Dialect(
    keywords=frozenset(
        {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
        | {"minItems", "maxItems"}
    ),
    formats=COMMON_FORMATS,
    optional_properties=False,
    recursion=True,
)


def data_url(media: Media) -> msgspec.Raw:
    """Already JSON, since base64 needs no escaping and an image can be megabytes long."""
    url = bytearray(f'"data:{media.media_type};base64'.encode())
    comma = len(url)
    msgspec.json.Encoder().encode_into(media.data, url, comma)  # As a quoted base64 string.
    url[comma] = ord(",")
    return msgspec.Raw(url)


def inline_file(file: File) -> JsonObject:
    return {"filename": file.filename or "file.pdf", "file_data": data_url(file)}


def text_files_as_text(content: Content) -> Content:
    """Many servers take no file parts, and all take text."""
    if isinstance(content, str):
        return content
    return [
        f"<file name={part.filename or 'file'!r}>\n{text}\n</file>"
        if isinstance(part, File) and (text := part.text) is not None
        else part
        for part in content
    ]


def result_content(result: ToolResult) -> Content:
    """Neither API has an error flag, so the text has to say it."""
    content = text_files_as_text(result.content)
    if result.is_error and text_of(content)[:5].lower() != "error":
        return f"Error: {content}" if isinstance(content, str) else ["Error: ", *content]
    return content


def schema_format(schema: Schema) -> JsonObject:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", str(schema.get("title") or "output"))[:64]
    adapted, strict = strict_if_possible(schema, STRICT)
    return {"name": name, "schema": adapted, "strict": strict}


def wants_json_object(request: LLMRequest, target: Target) -> bool:
    return request.schema is not None and target.profile.structured_output == "json_object"


def instructions_for(request: LLMRequest, target: Target) -> str | None:
    """A server that only knows JSON mode has to be told the schema in words."""
    if not wants_json_object(request, target):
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
