"""A server's account of a failure, in whichever shape, as the right `ProviderError`."""

import json
import re
from typing import Any

from turnpipe_wire.lenient import parse_leniently

from . import ContextOverflowError, InvalidOutputError, ProviderError, RetryableProviderError
from .limits import MAX_ERROR_BODY

_OVERFLOW = (
    r"context[ _]length|context window|context[ _]size|prompt[ _](is )?too[ _]long"
    r"|reduce the length of the messages|maximum number of tokens allowed|maximum prompt length"
    r"|max_tokens_exceeded|too_many_prompt_tokens|input is too long|exceed context limit"
    r"|maximum model length|range of input length|max_(model|seq)_len|maximum (allowed )?input"
    r"|input length.{0,40}(exceed|longer than)|model token limit|too large for model"
    r"|`?inputs`? tokens \+ `?max_new_tokens|prompt exceeds|prompt token count.{0,40}exceeds"
    r"|input tokens? exceeds?|too many input tokens"
)
_QUOTA = (
    r"insufficient_quota|credit_balance_exhausted|billing_hard_limit|billing_error"
    r"|(spend|usage)_limit_(exceeded|reached)|credit balance is too low|insufficient balance"
    r"|reached your specified.{0,40}API usage limits"
    r"|insufficient[ _](credits?|funds)|arrearage|exceeded_current_quota|run out of credits"
    r"|used all available credits|monthly spending limit|no credits remaining"
)
_TRANSIENT = (
    r"overload|rate[ _-]?limit|too[ _]many[ _]requests|slow_down|time[ _]?out|timed out|abort"
    r"|network|server[ _]?error|api_error|internal[ _]?(server|error)|unavailable"
    r"|resource_exhausted|insufficient_system_resource|server had an error|bad gateway"
    r"|connection (was )?(reset|closed|lost|refused|error)|disconnected"
)
_BAD_GENERATION = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
_UNREADABLE_REASONING = (
    r"invalid_encrypted_content|bound to a different conversation|invalid `?signature`? in"
)
_DROP_REASONING = (
    "The server cannot read the conversation's reasoning, which another account may have made: "
    'remove the Reasoning items from the input, or set profile.replay_reasoning to "never".'
)
_CALLERS_FAULT = r"invalid|authentication|permission|not_found|bad[ _]?request"
_CODE_KEYS = ("error_code", "code", "type", "error_type", "status", "reason", "status_code")


def error_for_status(status: int, body: bytes) -> ProviderError:
    payload = _loaded(body)
    error = _classified(payload, status)
    if isinstance(payload, dict) and isinstance(payload.get("request_id"), str):
        error.request_id = payload["request_id"]
    return error


def error_in_reply(payload: Any) -> ProviderError:
    """For an error that arrives after a 2xx status: parsed, or as the bytes of an event."""
    return _classified(_loaded(payload) if isinstance(payload, bytes) else payload, 200)


def error_as_finish(reason: str) -> ProviderError:
    return _classified({"code": reason, "message": f"the reply ended with {reason!r}"}, 200)


def malformed(problem: object) -> ProviderError:
    return ProviderError(f"the reply is malformed: {problem}", status=200, code="malformed_reply")


def readable(body: bytes) -> str:
    """The words of a page that a proxy or a web server sent."""
    text = body.decode(errors="replace")
    if text.lstrip().startswith("<"):
        title = re.search(r"(?i)<title>([^<]+)", text)
        text = title[1] if title else re.sub(r"<[^<>]*>", " ", text)
    return " ".join(text.split())


def _loaded(body: bytes) -> Any:
    body = body[:MAX_ERROR_BODY]
    try:
        return parse_leniently(body)
    except (ValueError, RecursionError):
        return readable(body)


def _classified(payload: Any, status: int) -> ProviderError:
    codes: list[str] = []
    words = _words(payload, codes, depth=0) or _summary(payload)
    numbers = [int(code) for code in codes if re.fullmatch(r"[45]\d\d", code)]
    names = [code for code in codes if code != "error" and not re.fullmatch(r"\d{3}", code)]
    evidence = f"{' '.join(names)} {words}"[:10_000]
    meant = numbers[0] if status == 200 and numbers else status
    quota = meant == 402 or _mentions(_QUOTA, evidence)
    if meant != 200:
        retryable = meant in (408, 429) or 500 <= meant <= 599
    else:
        # A code is better evidence than words, such as "download timed out" of a bad image URL.
        named = " ".join(names)
        by_words = _mentions(_TRANSIENT, evidence) and not _mentions(_CALLERS_FAULT, named)
        retryable = (_mentions(_TRANSIENT, named) or by_words) and not quota

    code = next(iter(names or map(str, numbers)), None)
    inner = payload[0] if isinstance(payload, list) and payload else payload
    inner = inner.get("error", inner) if isinstance(inner, dict) else None
    if code in _BAD_GENERATION and not retryable:
        raw = inner.get("failed_generation") if isinstance(inner, dict) else None
        return InvalidOutputError(words, status=status, code=code, raw=str(raw or ""))
    kind = ProviderError
    if retryable:
        kind = RetryableProviderError
    elif _mentions(_OVERFLOW, evidence):
        kind = ContextOverflowError
    elif _mentions(_UNREADABLE_REASONING, evidence):
        words = f"{words} ({_DROP_REASONING})"
    delay, is_daily = _limit_details(inner.get("details") if isinstance(inner, dict) else None)
    delay = _delay_in(words) if delay is None and retryable else delay
    return kind(
        words, status=status, code=code, retry_after=delay, quota_exhausted=quota or is_daily
    )


def _limit_details(details: Any) -> tuple[float | None, bool]:
    """Read the delay, and whether a day's allowance is spent, from Google's form of an error."""
    text = _summary(details) if isinstance(details, list) else ""
    delay = re.search(r'"retryDelay": "(\d{1,9}(\.\d+)?)s"', text)
    return float(delay[1]) if delay else None, _mentions(r'"quotaId": "[^"]{0,200}PerDay', text)


def _delay_in(words: str) -> float | None:
    """Read a delay such as "try again in 1m2.5s" or "retry after 6 seconds"."""
    number = r"(\d{1,9}(?:\.\d+)?)"
    found = re.search(
        rf"(?i)(?:try again|retry) (?:in|after) (?:{number}h)?(?:{number}m)?{number} ?(ms|s)",
        words[:10_000],
    )
    if not found:
        return None
    hours, minutes, seconds = (float(part or 0) for part in found.groups()[:3])
    return hours * 3600 + minutes * 60 + seconds / (1000 if found[4].lower() == "ms" else 1)


def _mentions(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE) is not None


def _words(node: Any, codes: list[str], depth: int) -> str:
    """The message inside an error body. The codes met on the way are added, innermost first."""
    if isinstance(node, str):
        return node
    if depth > 4:
        return ""
    if isinstance(node, list):
        return "; ".join(filter(None, [_words(entry, codes, depth + 1) for entry in node[:3]]))
    if not isinstance(node, dict):
        return ""
    inner = (_words(node.get(k), codes, depth + 1) for k in ("error", "message", "detail", "msg"))
    words = next(filter(None, inner), "")
    for holder in node.get("details"), node:
        if isinstance(holder, dict):
            values = (holder.get(key) for key in _CODE_KEYS)
            codes += [str(value) for value in values if value and type(value) in (str, int)]
    if isinstance(location := node.get("loc"), list):  # A validation error of FastAPI's.
        words = f"{'.'.join(str(step) for step in location if type(step) in (str, int))}: {words}"
    # Gateways put what the model's own server said beside a message that says nothing.
    metadata = node.get("metadata")
    for cause in node.get("param"), metadata.get("raw") if isinstance(metadata, dict) else None:
        if isinstance(cause, str) and " " in cause:
            words = f"{words}: {cause}"
    return words


def _summary(payload: Any) -> str:
    try:
        return json.dumps(payload, ensure_ascii=False) if payload else "no message"
    except RecursionError:
        return "no message"
