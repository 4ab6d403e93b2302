"""An agent loop that compacts its history before it outgrows the model, or when it has.

python examples/agent.py CONFIG.toml "Which files are here?"
"""

import asyncio
import os
import sys
import uuid

import turnpipe as tp

MAX_TURNS = 30
COMPACT_AT = 0.8  # Of the model's input limit.


def list_files() -> list[str]:
    """The names in the current folder."""
    return sorted(os.listdir())


async def run_task(llm, task, functions, *, task_id, model=None, effort=None):
    settings = llm.catalog.settings_for(model, effort)
    budget = llm.catalog.max_input_tokens(settings.model) * COMPACT_AT
    start = tp.LLMRequest(task, cache_key=task_id, **settings._asdict())
    request, compacted = start, False
    for _ in range(MAX_TURNS):
        try:
            # One turn at a time, to look at the prompt's size between turns.
            return (await tp.run_tools(llm, request, functions, max_turns=1)).response.text
        except tp.MaxTurnsError as turn:
            request, compacted = turn.history, False
            if turn.usage.input_tokens + turn.usage.output_tokens < budget:
                continue
        except tp.ContextOverflowError:
            if compacted or request is start:  # There is nothing left to shorten.
                raise
        request, compacted = await compact(llm, start, request), True
    raise RuntimeError(f"no answer after {MAX_TURNS} turns")


async def compact(llm, start, request):
    """The task and a summary. The history is sent as text, so that it can be cut anywhere."""
    notes = "\n".join(map(describe, request.input[1:]))
    while True:
        ask = f"Task: {start.input[0].text}\nSummarize the work so far:\n{notes}"
        try:
            summary = await llm.invoke(start.replace(input=ask))
        except tp.ContextOverflowError:
            if len(notes) < 200:
                raise
            quarter = len(notes) // 4
            notes = f"{notes[:quarter]}\n[…]\n{notes[-quarter:]}"
        else:
            return start.add(f"The work so far: {summary.text}")


def describe(item):
    match item:
        case tp.Message(role):
            return f"{role}: {item.text}"
        case tp.ToolCall(_, name, arguments):
            return f"call: {name}({arguments})"
        case tp.ToolResult(_, content):
            return f"result: {content}"
    return ""


async def main(config, task):
    async with tp.LLM.from_config(config, stages=[tp.Retry()]) as llm:
        print(await run_task(llm, task, [list_files], task_id=str(uuid.uuid4())))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(main(*sys.argv[1:]))
