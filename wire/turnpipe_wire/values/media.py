"""Images and files, as parts of a message or of a tool result."""

import codecs
import hashlib
import mimetypes
import re
from os import PathLike
from pathlib import Path
from typing import Any, Self

from msgspec.structs import force_setattr

from turnpipe_wire.errors import RequestError

from .base import Tagged, Value

_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}
_TEXT_TYPE = re.compile(
    r"text/.*|.*[+](json|xml|yaml)|application/(x-)?(nd)?"
    r"(jsonl?|xml|yaml|toml|csv|sql|sh|shellscript|python(-code)?|(java|type|ecma)script|(la)?tex)"
)
_UNKNOWN_TYPE = "application/octet-stream"
# UTF-32's mark begins with UTF-16's, so it comes first.
_MARKED_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def sniff(data: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, data)), None)


class ArtifactRef(Value, frozen=True):
    """Bytes in an `ArtifactStore`, named by their SHA-256 digest in hex."""

    digest: str
    size: int
    media_type: str

    @classmethod
    def of(cls, data: bytes, media_type: str) -> Self:
        """Return the reference that names these bytes."""
        return cls(hashlib.sha256(data).hexdigest(), len(data), media_type)


class Media(Tagged, frozen=True, dict=True):
    """Exactly one of `data`, `url`, `file_id` and `artifact` is set."""

    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None
    file_id: str | None = None
    artifact: ArtifactRef | None = None

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if [self.data, self.url, self.file_id, self.artifact].count(None) != 3:
            raise RequestError(f"{kind} takes exactly one of data, url, file_id and artifact")
        if self.file_id == "":
            raise RequestError(f"{kind} takes a file_id that is not empty")
        if self.url is not None and not re.match(r"(?i)https?://", self.url):
            raise RequestError(f"{kind} takes an http(s) URL; else use from_path or from_bytes")
        if self.data is None:
            return
        if not isinstance(self.data, bytes) or not self.data:
            raise RequestError(f"{kind} data must be bytes, and not empty")
        media_type = self.media_type or sniff(self.data)
        if not re.fullmatch(r"[\w.+-]+/[\w.+-]+", media_type or ""):
            raise RequestError(
                f"the {kind} is not PNG, JPEG, GIF, WebP or PDF: give media_type as type/subtype"
            )
        force_setattr(self, "media_type", media_type)

    def __repr__(self) -> str:
        source = f"{len(self.data)} bytes" if self.data else self.url or self.file_id
        return f"{type(self).__name__}({self.media_type}, {source or self.artifact})"

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str | None = None, **options: Any) -> Self:
        """Use bytes that are at hand. PNG, JPEG, GIF, WebP and PDF need no *media_type*."""
        return cls(data, media_type, **options)

    @classmethod
    def from_url(cls, url: str, **options: Any) -> Self:
        """Refer to an http(s) URL. The provider fetches it, and turnpipe never does."""
        return cls(url=url, **options)

    @classmethod
    def from_file_id(cls, file_id: str, **options: Any) -> Self:
        """Refer to a file that was uploaded to the provider."""
        return cls(file_id=file_id, **options)

    @classmethod
    def from_artifact(cls, artifact: ArtifactRef, **options: Any) -> Self:
        """Refer to bytes in the LLM's artifact store, which are loaded when a request is sent."""
        return cls(media_type=artifact.media_type, artifact=artifact, **options)


class Image(Media, frozen=True):
    """An image in a user message or a tool result, made with `from_path` or its like.

    `detail` is OpenAI's hint of how closely to look: "low", "high" or "auto".
    """

    detail: str | None = None

    @classmethod
    def from_path(
        cls, path: str | PathLike[str], media_type: str | None = None, **options: Any
    ) -> Self:
        """Read an image now, and tell its type from its bytes."""
        return cls(_read(path), media_type, **options)


class File(Media, frozen=True):
    """A document in a user message or a tool result, made with `from_path` or its like."""

    filename: str | None = None

    @classmethod
    def from_path(cls, path: str | PathLike[str], media_type: str | None = None) -> Self:
        """Read a file now. Any text file is sent as plain text."""
        data = _read(path)
        media_type = media_type or sniff(data) or _text_type(data) or mimetypes.guess_type(path)[0]
        return cls(data, media_type or _UNKNOWN_TYPE, filename=Path(path).name)

    @property
    def text(self) -> str | None:
        """The content, if this is a text file whose bytes are at hand.

        Text is UTF-8, or has a byte order mark. Any other encoding is a `RequestError`.
        """
        if self.data is None or not is_text(self.data, self.media_type or ""):
            return None
        if (text := decoded(self.data)) is None:
            raise RequestError(f"save the text file {self.filename!r} as UTF-8")
        return text


def is_text(data: bytes, media_type: str) -> bool:
    if media_type == _UNKNOWN_TYPE:
        return not re.search(rb"[\x00-\x08]", data[:4096]) or _text_type(data) is not None
    return _TEXT_TYPE.fullmatch(media_type.lower()) is not None


def decoded(data: bytes) -> str | None:
    marked = (name for name, marks in _MARKED_ENCODINGS.items() if data.startswith(marks))
    try:
        text = data.decode(next(marked, "utf-8-sig"))
    except UnicodeDecodeError:
        return None
    # UTF-16 with no mark can pass for UTF-8, with a NUL beside each letter.
    return None if text.count("\0") * 4 > len(text) else text


def _read(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise RequestError(f"cannot read {path}: {error.strerror}") from None


def _text_type(data: bytes) -> str | None:
    return None if decoded(data) is None else "text/plain"
