"""Replies that fuzzing, property tests and review found to be misread."""

import pytest

from strategies import outcome
from support import chunk, sse

CHAT = "chat_completions"


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def response_to(api, body):
    events, error = await outcome(api, body, streaming=True)
    assert error is None
    return events[-1].response


async def test_a_tool_call_entry_with_nothing_in_it():
    response = await response_to(CHAT, sse(chunk("stop", content="Hi", tool_calls=[{}])))
    assert (response.text, response.finish) == ("Hi", "stop")
