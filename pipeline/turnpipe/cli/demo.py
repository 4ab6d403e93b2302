"""`turnpipe demo`: a tool conversation, with a scripted server, a real model or Temporal."""

import asyncio
from argparse import Namespace
from typing import Any

import msgspec

from turnpipe_wire.apis import APIS
from turnpipe_wire.errors import InvalidOutputError, ProviderError, TruncatedStreamError
from turnpipe_wire.values.events import TextDelta
from turnpipe_wire.values.items import ToolCall, ToolResult
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Usage
from turnpipe_wire.values.tools import Tool

from ..config.file import read_toml
from ..llm import LLM
from ..testing import Reply, ScriptedServer
from ..tools.loop import RunDone
from ..tools.run import RunEvent, run_tools
from .model_hint import with_model_hint
from .options import llm_options
from .terminal import say

# Worded so that even a very small model makes the call.
PROMPT = 'Call get_weather with city "Paris".'


def get_weather(city: str) -> str:
    """The weather in a city now."""
    return "sunny and warm"


def main(arguments: Namespace) -> int:
    options = llm_options(arguments)
    temporal = read_toml(arguments.config).get("temporal") if arguments.config else None
    if temporal is not None:
        asyncio.run(_durable(LLM(**options), arguments.config))
    elif options.keys() - {"api"}:
        llm = LLM(**options)
        try:
            asyncio.run(_converse(llm))
        except ProviderError as error:
            raise with_model_hint(error, llm, options) from None
    else:
        asyncio.run(_scripted([arguments.api] if arguments.api else list(APIS)))
    return 0


async def _scripted(apis: list[Any]) -> None:
    say("The server here is scripted: no model, key or network is involved.")
    say("For a real model, add --base-url URL --model NAME.\n")
    call = Reply(calls=[ToolCall("call_1", "get_weather", {"city": "Paris"})], usage=Usage(52, 9))
    answer = Reply("It is sunny and warm in Paris.", pace=0.02, usage=Usage(70, 8))
    cut = Reply("Let me look that up.", calls=call.calls, cut_after=6, pace=0.02)
    with ScriptedServer([*[call, answer] * len(apis), cut]) as server:
        options: dict[str, Any] = {"base_url": server.base_url, "api_key_env": False}
        for api in apis:
            await _converse(LLM("scripted", api=api, **options))
            say()
        await _catch_cut(LLM("scripted", api=apis[0], **options))


async def _converse(llm: LLM) -> None:
    transcript = _Transcript(llm)
    async with llm, run_tools(llm, PROMPT, [get_weather], max_turns=5) as run:
        async for event in run:
            transcript.show(event)


async def _catch_cut(llm: LLM) -> None:
    transcript = _Transcript(llm, ", cut off in the middle of a call")
    try:
        async with (
            llm,
            llm.stream(LLMRequest(PROMPT, tools=[Tool.from_function(get_weather)])) as s,
        ):
            async for event in s:
                transcript.show(event)
    except TruncatedStreamError as error:
        transcript.line("caught", f"TruncatedStreamError: {error}")
        transcript.line("", "The half-written call was never handed over.")


async def _durable(llm: LLM, config: str) -> None:
    from ..temporal import run_workflow_once

    transcript = _Transcript(llm, ", as a durable Temporal workflow")
    async with llm:
        outcome = await run_workflow_once(config, llm, PROMPT, [get_weather], transcript.show)
    transcript.show(outcome)


class _Transcript:
    def __init__(self, llm: LLM, remark: str = "") -> None:
        self._in_text = False
        say(f"{llm.info.api}: {llm.info.model} at {llm.info.endpoint}{remark}")
        self.line("user", PROMPT)

    def line(self, label: str, text: str, end: str = "\n") -> None:
        say(f"{chr(10) * self._in_text}  {label:7} {text}", end=end)
        self._in_text = False

    def show(self, event: RunEvent) -> None:
        if isinstance(event, TextDelta):
            if not self._in_text:
                self.line("model", "", end="")
            say(event.text, end="")
            self._in_text = True
        elif isinstance(event, ToolCall):
            self.line("call", f"{event.name}({msgspec.json.encode(event.arguments).decode()})")
        elif isinstance(event, ToolResult):
            self.line("result", str(event.content))
        elif isinstance(event, RunDone):
            self.line(
                "done", f"{event.usage.input_tokens} tokens in, {event.usage.output_tokens} out"
            )
            if not any(isinstance(item, ToolResult) for item in event.history.input):
                raise InvalidOutputError("the model called no tool: try `turnpipe doctor`")
