import json
from dataclasses import dataclass
from decimal import Decimal

import pytest

import turnpipe as tp
from support import answering, chunk, sse
from turnpipe.testing import FakeLLM, RawReply, Reply


def price(usage, model="claude-opus-5-5", endpoint="https://api.anthropic.com", **options):
    return tp.price(tp.LLMResponse(usage=usage, model=model, endpoint=endpoint), **options)


def test_cache_reads_cost_less_and_writes_more():
    read, fresh, written = (
        price(tp.Usage(1000, 10, *cache)) for cache in ((900, 0), (0, 0), (0, 900))
    )
    assert 0 < read < fresh < written


@pytest.mark.parametrize("options", [{"model": "mine"}, {"endpoint": "http://localhost:11434"}])
def test_what_is_unknown_has_no_price(options):
    assert price(tp.Usage(1000, 10), **options) is None
    assert price(tp.Usage(reported=False)) is None


def test_a_gateway_can_name_its_provider():
    usage = tp.Usage(1000, 10)
    assert price(usage, endpoint="https://gateway.test", provider="anthropic") == price(usage)


@dataclass
class Answer:
    answer: int


async def claude_price(model="claude-opus-5-5", **usage):
    body = json.dumps({"model": model, "content": [], "usage": usage}).encode()
    attempts = []
    response = await answering("messages", body, on_attempt=attempts.append).invoke("Hi")
    assert tp.price(response, provider="anthropic") == tp.price(attempts[0], provider="anthropic")
    return tp.price(response, provider="anthropic")


async def test_each_attempt_is_priced_alone_so_no_sum_crosses_a_tier():
    usage = tp.Usage(150_000, 100)
    script = [
        RawReply(b"", 503),
        Reply("No.", usage=usage),
        *[Reply('{"answer": 1}', usage=usage)] * 2,
    ]
    llm = FakeLLM(script, model="gpt-5.5", stages=[tp.Validate(Answer), tp.Retry(initial_wait=0)])
    twice, once = [tp.price(await llm.invoke("Hi"), provider="openai") for _ in range(2)]
    assert twice == 2 * once > 0


@pytest.mark.parametrize(("tier", "factor"), [("flex", "0.5"), ("priority", "2")])
@pytest.mark.parametrize("api", ["responses", "chat_completions"])
async def test_the_service_tier_that_the_reply_names_last(api, tier, factor):
    async def price_at(first, last):
        usage = {"input_tokens": 1000, "prompt_tokens": 1000}
        start, end = (
            {"model": "gpt-6.1-sol", "service_tier": t, "usage": usage} for t in (first, last)
        )
        body = sse(chunk() | start, chunk("stop") | end)
        if api == "responses":
            body = sse(
                {"type": "response.created", "response": start},
                {"type": "response.completed", "response": end},
            )
        return tp.price(await answering(api, body).invoke("Hi"), provider="openai")

    assert await price_at("auto", tier) == Decimal(factor) * await price_at(tier, "default")


async def test_what_changes_a_price_on_messages():
    base = await claude_price(input_tokens=1000)
    writes = {
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    }
    assert (
        await claude_price(**writes)
        == await claude_price(input_tokens=1000, speed="fast")
        == 2 * base
    )
    searches = {"web_search_requests": 3}
    assert await claude_price(input_tokens=1000, server_tool_use=searches) == base + Decimal("0.03")
    runs = [
        {"type": "compaction", "input_tokens": 5000},
        {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 1000},
        {"type": "message", "input_tokens": 1000},
    ]
    advice = await claude_price("claude-haiku-4-5", input_tokens=1000)
    assert await claude_price(input_tokens=1000, iterations=runs) == 6 * base + advice


async def test_searches_on_responses_are_paid_for_and_opened_pages_are_not():
    async def price_with(*actions):
        output = [{"type": "web_search_call", "action": {"type": action}} for action in actions]
        body = {"model": "gpt-6.1-sol", "output": output, "usage": {"input_tokens": 1000}}
        return tp.price(
            await answering("responses", json.dumps(body).encode()).invoke("Hi"), provider="openai"
        )

    assert await price_with("search", "search", "open_page") == await price_with() + Decimal("0.02")


async def test_geminis_thinking_is_output():
    usage = {"prompt_tokens": 35, "completion_tokens": 12, "total_tokens": 109}
    llm = answering("chat_completions", sse(chunk("stop") | {"usage": usage}), profile="gemini")
    assert (await llm.invoke("Hi")).usage == tp.Usage(35, 74, reasoning_tokens=62)
