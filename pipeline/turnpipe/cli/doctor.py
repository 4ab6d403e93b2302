"""`turnpipe doctor`: tries an endpoint on each API, and prints what works."""

import asyncio
import json
from argparse import Namespace
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

from msgspec import Struct

from turnpipe_stages.resilience.retry import Retry
from turnpipe_wire.apis import APIS, DEFAULT_API
from turnpipe_wire.errors import (
    InvalidOutputError,
    ProviderError,
    RequestError,
    RetryableProviderError,
)
from turnpipe_wire.http.errors import NOT_SENT
from turnpipe_wire.servers.presets import MARKS
from turnpipe_wire.values.events import ReasoningDelta, TextDelta
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import Tool

from ..config.file import TABLES
from ..llm import LLM
from .demo import PROMPT, get_weather
from .model_hint import with_model_hint
from .options import llm_options
from .terminal import note, one_line, say

_COLUMNS = ("served", "streaming", "tool calls", "schema", "usage", "first token")
_WAIT = 120.0


class _Sum(Struct):
    answer: int


def main(arguments: Namespace) -> int:
    options: dict[str, Any] = {"timeout": _WAIT, **llm_options(arguments)}
    # With no base URL there is only the vendor of the chosen API to ask.
    apis: Any = (
        APIS if "base_url" in options and not arguments.api else [options.get("api", DEFAULT_API)]
    )
    options.pop("api", None)
    llms = [LLM(api=api, stages=[Retry(2, max_wait=5)], **options) for api in apis]
    findings = asyncio.run(_examine_all(llms))

    rows = [["api", *_COLUMNS]]
    rows += [[api, *(found.get(name, "-") for name in _COLUMNS)] for api, found in findings.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(map(str.ljust, row, widths)).rstrip())
    best = max(llms, key=lambda llm: list(findings[llm.info.api].values()).count("yes"))
    if findings[best.info.api]["served"] != "yes":
        error = ProviderError(f"no API answered for {best.info.model}: the reasons are above")
        raise with_model_hint(error, best, options)
    say()
    _print_config(asyncio.run(_discovered(best)), options)
    return 0


async def _examine_all(llms: list[LLM]) -> dict[str, dict[str, str]]:
    findings = {}
    for llm in llms:
        async with llm:
            findings[llm.info.api] = await _examine(llm)
    return findings


async def _discovered(llm: LLM) -> LLM:
    async with llm:
        try:
            return await llm.discover()
        except ProviderError as error:
            note(f"The server did not describe itself ({one_line(error)})")
            return llm


async def _examine(llm: LLM) -> dict[str, str]:
    found: dict[str, str] = {}

    async def check(name: str, probe: Callable[[], Awaitable[object]]) -> bool:
        note(f"{llm.info.api}: {name} ... ", end="")
        reason = ""
        try:
            found[name] = "yes" if await probe() else "no"
        except (ProviderError, RequestError) as error:
            if getattr(error, "code", None) in NOT_SENT:
                note("no")
                raise
            found[name] = "error" if isinstance(error, RetryableProviderError) else "no"
            reason = f" ({one_line(error)})"
        note(found[name] + reason)
        return found[name] == "yes"

    async def streams() -> bool:
        start = perf_counter()
        deltas = 0
        async with llm.stream("Say hello.") as events:
            found["first token"] = f"{perf_counter() - start:.2f} s"
            async for event in events:
                deltas += isinstance(event, TextDelta | ReasoningDelta)
        found["usage"] = "yes" if events.partial.usage.output_tokens else "no"
        return deltas > 1

    async def calls() -> bool:
        response = await llm.invoke(LLMRequest(PROMPT, tools=[Tool.from_function(get_weather)]))
        return any(call.name == "get_weather" for call in response.tool_calls)

    async def obeys_schema() -> bool:
        response = await llm.invoke(LLMRequest("What is 2+3?", schema=_Sum))
        try:
            response.parse(_Sum)
        except InvalidOutputError:
            return False
        return True

    # The plain call comes first, so that loading the model is not counted as time to first token.
    if await check("served", lambda: llm.invoke("Say hello.")):
        await check("streaming", streams)
        await check("tool calls", calls)
        await check("schema", obeys_schema)
    return found


def _print_config(llm: LLM, options: dict[str, Any]) -> None:
    table = llm.info.provider
    values: dict[str, Any] = {"base_url": options.get("base_url"), "model": llm.info.model}
    if len(TABLES[table]) > 1:
        values["api"] = llm.info.api
    values["api_key_env"] = options.get("api_key_env")
    if "profile" not in options and llm.profile.name in MARKS:
        values["profile"] = llm.profile.name
    values["context_window_tokens"] = llm.catalog.configured_window
    say(f"[{table}]")
    for key, value in values.items():
        if value is not None:
            say(f"{key} = {json.dumps(value, ensure_ascii=False)}")
    if kept := sorted(options.keys() & {"profile", "headers"}):
        say(f"# Keep the config file's {' and '.join(kept)}, which these findings rest on.")
    if llm.catalog.window_is_guess():
        say(f"# The context window is only a guess: {llm.info.context_window_tokens:,} tokens.")
        say("# Set the server's real one, so that a prompt that cannot fit is refused unsent.")
        say("# context_window_tokens = 4096")
