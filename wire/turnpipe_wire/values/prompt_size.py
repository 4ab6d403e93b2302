"""A lower bound on the tokens in a prompt, for any tokenizer. It must never be too high.

Tokenizers first split text into words, short numbers and runs of punctuation, and no token spans
two of those. So counting them gives a bound, which is about nine tenths of the truth for prose.
"""

import re
from functools import cache

from .items import Message, OpaqueItem, ToolResult, text_of
from .request import LLMRequest

_SAMPLES = 8
_SAMPLE_SIZE = 64
_THINKING = re.compile(r"(?s).*</think>")


def tokens_over(request: LLMRequest, threshold: float) -> int | None:
    """Return the least that the prompt has in tokens, if that is more than *threshold*."""
    texts = _texts(request)
    if (size := sum(map(len, texts))) <= threshold:
        return None
    text, pieces = "\n".join(texts), _piece_pattern().findall
    if size > 4 * _SAMPLES * _SAMPLE_SIZE:
        # Counting it all costs more than the rest of a call, so a sample rules out most prompts.
        step = size // _SAMPLES
        starts = range(step // 2, size - _SAMPLE_SIZE, step)
        sample = "".join([text[start : start + _SAMPLE_SIZE] for start in starts])
        if len(pieces(sample)) / len(sample) * size <= threshold:
            return None
    count = len(pieces(text))
    return count if count > threshold else None


def _texts(request: LLMRequest) -> list[str]:
    """Only messages and results count, as chat templates drop tools and old reasoning."""
    texts = []
    for item in request.input:
        if type(item) is Message or type(item) is ToolResult:
            text = item.content if type(item.content) is str else text_of(item.content)
            if type(item) is Message and item.role == "assistant" and "</think>" in text:
                text = _THINKING.sub("", text, 1)
            texts.append(text)
        elif type(item) is OpaqueItem and "compaction" in item.kind:
            texts.clear()  # The server reads its summary in place of all that came before.
    return [request.instructions or "", *texts]


@cache
def _piece_pattern() -> re.Pattern[str]:
    """Each match is at least one token. A long run may be many, but it may also be just one."""
    ideograph = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
    letter = rf"(?:[^\W\d_{ideograph}]|[\u0300-\u036f\u0591-\u065f\u0900-\u0dff\u0e31-\u0e4e])"
    mark = r"(?:[^\w\s]|_)"
    return re.compile(
        rf"{mark}?(?:[A-Za-z]+|{letter})(?:'?{letter}+)?"
        rf"|{mark}?([{ideograph}])\1*[{ideograph}]{{0,2}}"
        rf"|\d{{1,3}}"
        rf"|{mark}+"
    )
