"""A lower bound on the tokens in a prompt, for any tokenizer. It must never be too high.

Tokenizers first split text into words, short numbers and runs of punctuation, and no token spans
two of those. So counting them gives a bound, which is about four fifths of the truth for English
and for code.
"""

import re
from itertools import repeat
from string import ascii_letters, digits, punctuation

from .items import Message, OpaqueItem, ToolResult, text_of
from .request import LLMRequest

_SAMPLES = 16
_SAMPLE_SIZE = 96
# The first byte of a character in UTF-8 gives its class: a letter, a digit, a mark, a line
# feed, kana, or a character of Chinese or Korean. Any other is a space.
_FIRST_BYTES = {
    b"a": (*f"{ascii_letters}'".encode(), *range(0xC3, 0xE2)),
    b"1": digits.encode(),
    b".": (*punctuation.replace("'", "").encode(), 0xC2, 0xE2, *range(0xEE, 0xF5)),
    b"n": b"\n",
    b"k": (0xE3,),
    b"c": range(0xE4, 0xEE),
}
_CLASSES = b"".join(
    next((name for name, members in _FIRST_BYTES.items() if byte in members), b" ")
    for byte in range(256)
)
_LATER_BYTES = bytes(range(0x80, 0xC0))


def tokens_over(request: LLMRequest, threshold: float) -> int | None:
    """Return the least that the prompt has in tokens, if that is more than *threshold*."""
    # Counting it all costs more than the rest of a call, so a sample rules out most prompts.
    contents = list(map(getattr, request.input, repeat("content"), repeat("")))
    if set(map(type, contents)) != {str}:
        contents = list(map(text_of, contents))
    text = " ".join([request.instructions or "", *contents])
    if len(text) <= threshold:
        return None
    step = max(_SAMPLE_SIZE, len(text) // _SAMPLES)
    sample = "".join([text[start : start + _SAMPLE_SIZE] for start in range(0, len(text), step)])
    if _least_tokens(sample) / len(sample) * len(text) <= threshold:
        return None
    # A run of one character can be a single token, however long it is.
    count = _least_tokens(re.sub(r"(\S)\1{3,}", r"\1", " ".join(_texts_that_are_read(request))))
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
    classes = text.encode(errors="replace").translate(_CLASSES, _LATER_BYTES)
    # A lone mark can be part of the word after it, as in "_name" or ".append".
    count = classes.replace(b"..a", b". a").replace(b" .a", b" . a").replace(b".a", b" a").count
    words = count(b" a") + count(b"na") + count(b"1a")
    numbers = max(count(b" 1") + count(b"n1") + count(b".1") + count(b"a1"), count(b"1") // 3)
    runs_of_marks = count(b". ") + count(b".n") + count(b".1")
    line_ends_and_indents = count(b"an") + count(b"1n") + count(b"n  a") + count(b"n   ")
    unspaced = count(b"c") // 3 + count(b"k") // 6
    return words + numbers + runs_of_marks + line_ends_and_indents + unspaced
