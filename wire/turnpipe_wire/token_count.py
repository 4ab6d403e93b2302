"""The size of a prompt: the server's count if it has a route for that, or else an estimate."""

import re
from typing import Annotated, Any

import msgspec

from .client import WireClient
from .errors import ProviderError
from .errors.classify import malformed
from .http.messages import HttpRequest
from .jsonio import count_values, encode
from .values.info import TokenCount
from .values.items import Call, Message, ToolResult
from .values.media import File, Image, decoded, is_text
from .values.request import LLMRequest

_NO_SUCH_ROUTE = (404, 405, 501)
_TOKENS_PER_ITEM = 5
_TOKENS_PER_IMAGE = 1500
_TOKENS_PER_PAGE = 2000
# Each match is about one token: part of a word, a short number, some marks, or a wide character.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,2}|[\u0080-\u052f]{1,2}|\s{2,16}|[!-/:-@[-`{-~]{1,2}|[^ ]")


class _Count(msgspec.Struct):
    input_tokens: Annotated[int, msgspec.Meta(ge=0)]


async def count_tokens(request: LLMRequest, client: WireClient) -> TokenCount:
    # This comes first, so that a request that cannot be sent is refused on every server.
    call, _ = client.encode(request, as_stream=False)
    codec, target, model = client.codec, client.target, request.model or ""
    path = target.profile.count_path or codec.count_path
    if path and target.profile.counts_tokens:
        kept = (*codec.count_fields, *(n.replace("-", "_") for n in target.profile.headers_in_body))
        fields = msgspec.json.decode(call.body, type=dict[str, msgspec.Raw])
        body = {"model": model} | {name: value for name, value in fields.items() if name in kept}
        url = f"{target.base_url}/{path}{target.query}"
        question = HttpRequest("POST", url, call.headers, encode(body))
        try:
            return await client.http.fetch(
                question, client.credentials, client.timeout, _parse, model
            )
        except ProviderError as error:
            # A server that has the route also answers 404, for a model that it does not have.
            lacks_route = error.status in _NO_SUCH_ROUTE and not _is_about(model, error)
            if not (lacks_route or error.code == "malformed_reply"):
                raise
    return TokenCount(_estimate(request), exact=False)


def _parse(body: bytes) -> TokenCount:
    count_values(body)
    try:
        return TokenCount(msgspec.json.decode(body, type=_Count).input_tokens, exact=True)
    except ValueError as error:
        raise malformed(error) from None


def _is_about(model: str, error: ProviderError) -> bool:
    return re.search(rf"(?i)model\W+{re.escape(model)}", str(error)) is not None


def _estimate(request: LLMRequest) -> int:
    texts: list[Any] = [request.instructions, request.tools, request.schema]
    tokens = _TOKENS_PER_ITEM * (len(request.input) + 1)
    for item in request.input:
        if isinstance(item, Call):
            texts += [item.name, item.arguments]
        elif not isinstance(item, Message | ToolResult):
            texts.append(getattr(item, "text", None))
        else:
            for part in [item.content] if isinstance(item.content, str) else item.content:
                if isinstance(part, str):
                    texts.append(part)
                elif isinstance(part, Image):
                    tokens += _TOKENS_PER_IMAGE
                else:
                    tokens += _file_tokens(part)
    return tokens + sum(_tokens(t if type(t) is str else encode(t).decode()) for t in texts if t)


def _file_tokens(file: File) -> int:
    data = file.data or b""
    if is_text(data, file.media_type or ""):
        return _tokens(decoded(data) or data.decode(errors="replace"))
    return _TOKENS_PER_PAGE * max(1, len(re.findall(rb"/Type ?/Page\b", data)))


def _tokens(text: str) -> int:
    return _TOKEN.subn("", text)[1]
