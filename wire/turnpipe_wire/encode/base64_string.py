"""An image's or a file's bytes as a JSON string, which is ready to go into a body as it is."""

import msgspec

from turnpipe_wire.values.media import Media


def base64_string(media: Media, prefix: str = "") -> msgspec.Raw:
    """Return *prefix* and the bytes in base64.

    A conversation sends its images again with each turn. So from its second use on, the string is
    kept for as long as the image is. One that is sent only once takes no more memory.
    """
    kept = vars(media)
    key = f"base64 after {prefix}"
    string: msgspec.Raw | None = kept.get(key)
    if string is None:
        string = _encoded(media, prefix.encode())
        kept[key] = string if key in kept else None
    return string


def _encoded(media: Media, prefix: bytes) -> msgspec.Raw:
    buffer = bytearray(len(prefix))
    msgspec.json.Encoder().encode_into(media.data, buffer, len(prefix))
    buffer[: len(prefix) + 1] = b'"' + prefix  # The opening quote moves in front of the prefix.
    return msgspec.Raw(buffer)
