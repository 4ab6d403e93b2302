"""What a server's error says beyond its status, and whether it is worth another attempt."""

import json

import pytest

import turnpipe as tp
from support import answering, failure_of


@pytest.fixture
def anyio_backend():
    return "asyncio"


def refusing(status, error, headers=None, **options):
    body = json.dumps([{"error": error}]).encode()
    return answering("chat_completions", body, status, headers, **options)


async def error_for(status, headers=None, **error):
    return await failure_of(refusing(status, error, headers).invoke("Hi"))


@pytest.mark.parametrize(
    "words",
    [
        "Range of input length should be [1, 30720]",
        "The decoder prompt (length 9000) is longer than the maximum model length of 8192.",
        "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
        "Your request exceeded model token limit: 8192",
    ],
)
async def test_wordings_of_overflow(words):
    assert isinstance(await error_for(400, message=words), tp.ContextOverflowError)


async def test_a_delay_in_the_body():
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "17.5s"}]
    assert (await error_for(429, details=details)).retry_after == 17.5
    assert (await error_for(429, {"retry-after": "2"}, details=details)).retry_after == 2
    assert (await error_for(429, message="Please try again in 1m2.5s.")).retry_after == 62.5
    assert (await error_for(429, message="Please try again in 20ms.")).retry_after == 0.02


@pytest.mark.parametrize(("period", "is_spent"), [("Day", True), ("Minute", False)])
async def test_a_days_allowance_is_a_quota(period, is_spent):
    details = [{"violations": [{"quotaId": f"GenerateRequestsPer{period}PerProject"}]}]
    assert (await error_for(429, details=details)).quota_exhausted is is_spent


@pytest.mark.parametrize(
    ("status", "advice", "attempts"), [(500, "false", 1), (400, "true", 3), (409, "", 3)]
)
async def test_retry_follows_the_servers_advice(status, advice, attempts):
    seen = []
    options = {"stages": [tp.Retry(initial_wait=0)], "on_attempt": seen.append}
    llm = refusing(status, "No.", {"x-should-retry": advice}, **options)
    error = await failure_of(llm.invoke("Hi"))
    assert len(seen) == attempts
    assert isinstance(error, tp.RetryableProviderError) == (status == 500)


async def test_a_bad_generation_is_the_models_fault():
    error = await error_for(400, code="tool_use_failed", failed_generation="<function=a{")
    assert (type(error), error.status, error.raw) == (tp.InvalidOutputError, 400, "<function=a{")


async def test_unreadable_reasoning_names_the_way_out():
    error = await error_for(400, code="invalid_encrypted_content", message="It cannot be read.")
    assert "remove the Reasoning items" in str(error)
