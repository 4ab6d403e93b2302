"""A lower bound on the tokens in a prompt, for any tokenizer. It must never be too high.

Tokenizers first split text into words, short numbers and runs of punctuation, and no token spans
two of those. So counting them gives a bound, which is about four fifths of the truth for English
and for code.
"""

import re
from itertools import product, repeat, starmap
from string import ascii_letters, digits, punctuation

from .items import Message, OpaqueItem, ToolResult, text_of
from .request import LLMRequest

_SAMPLES = 16
_SAMPLE_SIZE = 96
# The first byte of a character in UTF-8 gives its class: a space or any other, a letter, a digit, a
# mark, a line feed, or a character of Chinese or Korean.
_CLASSES = {
    " ": (),
    "a": (*f"{ascii_letters}'".encode(), *range(0xC3, 0xE2)),
    "1": digits.encode(),
    ".": (*punctuation.replace("'", "").encode(), 0xC2, 0xE2, *range(0xEE, 0xF5)),
    "n": b"\n",
    "c": range(0xE4, 0xEE),
}
_KANA = 0xE3
_LATER_BYTES = bytes(range(0x80, 0xC0))


def _role(before: str, this: str, after: str) -> str:
    """Say if a character marks a token ("t"), starts a number ("1") or does neither (" ")."""
    if this == "1":
        return "1" if before in " n.a" else " "
    is_word = this == "a" and before in " n1."
    # A lone mark can be part of the word after it, as in "_name" or ".append".
    ends_marks = this == "." and (after in " n1" or (after == "a" and before in ". "))
    ends_line = this == "n" and before in "a1"
    is_indent = before + this + after == "n  "
    return "t" if is_word or ends_marks or ends_line or is_indent else " "


_CLASS_NUMBER = {byte: n for n, members in enumerate(_CLASSES.values()) for byte in members}
_TO_CLASS = bytes(_CLASS_NUMBER.get(byte, 0) for byte in range(256))
_TO_ROLE = "".join(starmap(_role, product(_CLASSES, repeat=3))).ljust(256).encode()


def tokens_over(request: LLMRequest, threshold: float) -> int | None:
    """Return the least that the prompt has in tokens, if that is more than *threshold*."""
    # Counting it all costs more than the rest of a call, so a sample rules out most prompts.
    contents = [request.instructions or ""]
    contents += map(getattr, request.input, repeat("content"), repeat(""))
    try:
        text = " ".join(contents)
    except TypeError:  # Some content is in parts.
        text = " ".join(map(text_of, contents))
    if len(text) <= threshold:
        return None
    step = max(_SAMPLE_SIZE, len(text) // _SAMPLES)
    sample = "".join([text[start : start + _SAMPLE_SIZE] for start in range(0, len(text), step)])
    if _least_tokens(sample) / len(sample) * len(text) <= threshold:
        return None
    # A run of one character can be a single token, however long it is. So can blank lines, and
    # the end of a line with the indent after it.
    text = re.sub(r"(\S)\1{3,}", r"\1", " ".join(_texts_that_are_read(request)))
    count = _least_tokens(re.sub(r"(?<=[\w'])\n\s*|\n\s*\n", "\n", text))
    return count if count > threshold else None


def _texts_that_are_read(request: LLMRequest) -> list[str]:
    """Only messages and results count, as chat templates drop tools and old reasoning."""
    texts = []
    for item in request.input:
        if type(item) is Message and item.role == "assistant":
            texts.append(item.text.rpartition("</think>")[2])
        elif type(item) is Message or type(item) is ToolResult:
            texts.append(text_of(item.content))
        elif type(item) is OpaqueItem and "compaction" in item.kind:
            texts.clear()  # The server reads its summary in place of all that came before.
    return [request.instructions or "", *texts]


def _least_tokens(text: str) -> int:
    encoded = text.encode(errors="replace")
    classes = encoded.translate(_TO_CLASS, _LATER_BYTES)
    # One multiplication turns each three neighbours into one byte, as a number in base 6.
    triples = (int.from_bytes(classes) * 0x010624).to_bytes(len(classes) + 2)
    roles = triples.translate(_TO_ROLE)
    numbers = max(roles.count(b"1"), classes.count(_TO_CLASS[ord("1")]) // 3)
    unspaced = (
        0 if text.isascii() else classes.count(_TO_CLASS[0xE4]) // 3 + encoded.count(_KANA) // 6
    )
    return roles.count(b"t") + numbers + unspaced
