"""Images and files, under their true types and in forms that the server takes.

A part that the server cannot take is refused when a user gave it. In a tool's result it becomes a
note to the model, because it stays in the history and would fail every later turn.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from turnpipe_wire.codec import Codec
from turnpipe_wire.errors import RequestError
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.values.items import Content, Part
from turnpipe_wire.values.media import File, Image, Media, decoded, is_text, sniff

# Nearly every server takes these, and `sniff` knows each by its bytes.
_COMMON_IMAGES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_SOURCES = {"data": "bytes", "url": "URL", "file_id": "file id"}


def fitted(parts: Sequence[Part], codec: Codec, profile: Profile, in_result: bool) -> list[Part]:
    fitting: list[Part] = []
    for part in parts:
        if isinstance(part, str):
            fitting.append(part)
            continue
        if part.artifact:
            raise RequestError("the request refers to an artifact: give the LLM `artifacts=`")
        part = _as_it_truly_is(part)
        if isinstance(part, File) and part.data and is_text(part.data, part.media_type or ""):
            text = _text(part, part.data, in_result)
            if codec.has_text_documents and "file" in profile.input_modalities and text.strip():
                fitting.append(File(text.encode(), "text/plain", filename=part.filename))
            else:
                fitting.append(f"<file name={part.filename or 'file'!r}>\n{text}\n</file>")
        elif not (problem := _problem(part, codec, profile, in_result)):
            fitting.append(part)
        elif in_result:
            name = part.url or getattr(part, "filename", None) or part.media_type or part.file_id
            fitting.append(f"[An attachment ({name}) was left out: this server {problem[0]}.]")
        else:
            raise RequestError(f"{codec.api} on the {profile.name} profile {': '.join(problem)}")
    return fitting


def has_media(content: Content) -> bool:
    return not isinstance(content, str) and any(isinstance(part, Media) for part in content)


def _as_it_truly_is(part: Image | File) -> Image | File:
    if part.data is None:
        return part
    true_type = sniff(part.data) or (part.media_type or "").lower()
    is_image = true_type.startswith("image/") and not is_text(part.data, true_type)
    if is_image != isinstance(part, Image):
        return Image(part.data, true_type) if is_image else File(part.data, true_type)
    return part if true_type == part.media_type else replace(part, media_type=true_type)


def _text(file: File, data: bytes, in_result: bool) -> str:
    if not in_result:
        return file.text or ""
    text = decoded(data)
    return data.decode(errors="replace") if text is None else text


def _flaw(part: Image | File, codec: Codec, profile: Profile) -> str | None:
    """What a server is likely to refuse. A user's own part is sent, and the server decides."""
    kind, data = part.media_type or "", part.data
    if isinstance(part, File):
        is_fake = data and kind == "application/pdf" and b"%PDF-" not in data[:1024]
        return f"takes no {kind} whose bytes are something else" if is_fake else None
    if data is None:
        is_odd = kind and kind.lower() not in (profile.image_types or _COMMON_IMAGES)
        return f"takes no image of type {kind}" if is_odd else None
    limit = profile.max_image_bytes
    return f"takes no image over {limit:,} bytes" if limit and len(data) > limit else None


def _problem(
    part: Image | File, codec: Codec, profile: Profile, in_result: bool
) -> tuple[str, str] | None:
    """Return what the server cannot take, and what the user can do about it."""
    modality = "image" if isinstance(part, Image) else "file"
    source = "url" if part.url else "file_id" if part.file_id else "data"
    otherwise = "or, if the server takes it, change profile."
    if modality not in profile.input_modalities:
        return f"takes no {modality} input", f"leave it out {otherwise}input_modalities"
    if source not in profile.media_sources:
        return f"takes no {modality} by {_SOURCES[source]}", f"send bytes {otherwise}media_sources"
    takes_file_urls = modality == "file" and profile.file_parts == "document_url"
    if (modality, source) in codec.missing_media and not takes_file_urls:
        return f"takes no {modality} by {_SOURCES[source]}", "send its bytes"
    kind = part.media_type or ""
    if in_result and (flaw := _flaw(part, codec, profile)):
        return flaw, ""
    if part.data is None:
        return None
    if modality == "file":
        if (in_result or codec.has_text_documents) and not re.fullmatch(codec.file_types, kind):
            return f"takes no file of type {kind}", "send it as a PDF or as text"
    elif types := profile.image_types or (_COMMON_IMAGES if in_result else ()):
        if kind not in types:
            return f"takes no image of type {kind}", f"convert it {otherwise}image_types"
        if kind in _COMMON_IMAGES and profile.image_types and not sniff(part.data):
            return f"takes no {kind} whose bytes are something else", "check the file"
    return None
