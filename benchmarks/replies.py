"""The bytes that the benchmark's server sends, taken once from `ScriptedServer` and kept."""

import json
import re
from functools import cache, lru_cache

import httpx

import turnpipe as tp
from turnpipe.testing import Reply, ScriptedServer
from workload import ARGUMENT_KINDS, MODELS, deltas

# A provider sends about this many headers, and every client has to read them.
HEADERS = (
    "date: Fri, 01 Jan 2027 00:00:00 GMT\r\nconnection: keep-alive\r\nserver: benchmark\r\n"
    "x-request-id: req_0123456789abcdef0123456789abcdef\r\nx-processing-ms: 312\r\n"
    "strict-transport-security: max-age=31536000; includeSubDomains; preload\r\n"
    "x-content-type-options: nosniff\r\naccess-control-expose-headers: X-Request-ID\r\n"
) + "".join(
    f"x-ratelimit-{what}-{unit}: 10000\r\n"
    for what in ("limit", "remaining", "reset")
    for unit in ("requests", "tokens")
)
# These two stand in a kept reply for what differs from one request to the next.
_INPUT_TOKENS = 900_000_000
_CALL_ID = "call_placeholder"
_DELTA = re.compile(rb'"(?:delta|content)":"[^"]|"text_delta"')


def refusal(status, message):
    body = json.dumps({"error": {"message": message}}).encode()
    return _whole(f"HTTP/1.1 {status} Refused\r\n", body)


@lru_cache(64)
def writes_of(api, kind, count, streaming, input_tokens):
    """A reply as a list of writes. In a stream of text, each but the last ends with one delta."""
    body, output_tokens = _scripted(api, kind, count, streaming)
    for more in (0, output_tokens):
        body = body.replace(b"%d" % (_INPUT_TOKENS + more), b"%d" % (input_tokens + more))
    # A conversation grows at each turn, so its size gives each of its calls an id of its own.
    body = body.replace(_CALL_ID.encode(), b"call_%024d" % input_tokens)
    head = f"HTTP/1.1 200 OK\r\n{HEADERS}"
    if not streaming:
        return [_whole(head, body)]
    head += "content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    writes = [[head.encode()]]
    for event in body.removesuffix(b"\n\n").split(b"\n\n"):
        writes[-1].append(b"%x\r\n%b\n\n\r\n" % (len(event) + 2, event))
        if _DELTA.search(event):
            writes.append([])
    writes[-1].append(b"0\r\n\r\n")
    return [b"".join(chunks) for chunks in writes]


def _whole(head, body):
    head += f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    return head.encode() + body


@cache
def _scripted(api, kind, count, streaming):
    """(the body of the reply, its output tokens)"""
    pieces = deltas(kind, count)
    usage = tp.Usage(_INPUT_TOKENS, len(pieces))
    if kind in ARGUMENT_KINDS:
        call = tp.ToolCall(_CALL_ID, "tool_0", json.loads("".join(pieces)))
        reply = Reply(calls=[call], fragment_size=5, usage=usage)
    else:
        reply = Reply(**{"reasoning" if kind == "reasoning" else "text": pieces}, usage=usage)
    asked = {"model": MODELS[api], "stream": streaming, "stream_options": {"include_usage": True}}
    with ScriptedServer([reply]) as server:
        url = f"{server.base_url}/{api.replace('_', '/')}"
        return httpx.post(url, json=asked, timeout=120).raise_for_status().content, len(pieces)
