"""`count_tokens` and `discover`, which ask a server without calling its model."""

import json

import httpx
import pytest

import turnpipe as tp
from support import PNG, WEATHER, failure_of, prose

ASK = tp.LLMRequest("Hi", instructions="Help.", tools=[WEATHER], max_output_tokens=50)


@pytest.fixture
def anyio_backend():
    return "asyncio"


def serving(routes, model="m", **options):
    """An LLM whose server has these paths, and the requests that it gets."""
    seen = []

    def answer(request):
        seen.append(request)
        reply = routes.get(request.url.raw_path.decode(), httpx.Response(404, text="Not found."))
        reply = reply() if callable(reply) else reply
        return reply if isinstance(reply, httpx.Response) else httpx.Response(200, json=reply)

    options.setdefault("base_url", "https://server.test/v1")
    return tp.LLM(model, transport=httpx.MockTransport(answer), **options), seen


@pytest.mark.parametrize(
    ("api", "preset", "path", "fields"),
    [
        ("responses", "openai", "responses/input_tokens", "instructions input"),
        ("messages", "anthropic", "messages/count_tokens", "system messages cache_control"),
        (
            "messages",
            "vertex",
            "publishers/anthropic/models/count-tokens:rawPredict",
            "system messages cache_control anthropic_version",
        ),
    ],
)
async def test_the_servers_own_count(api, preset, path, fields):
    llm, seen = serving({f"/v1/{path}": {"input_tokens": 7}}, api=api, profile=preset, api_key="k")
    assert await llm.count_tokens(ASK) == tp.TokenCount(7, exact=True)
    assert json.loads(seen[0].content).keys() == {"model", "tools", *fields.split()}
    assert {"k", "Bearer k"} & set(seen[0].headers.values())


async def test_an_estimate_says_that_it_is_one(api, tmp_path):
    store = tp.FileArtifactStore(tmp_path)
    llm, _ = serving({}, api=api, artifacts=store)
    text = await llm.count_tokens(prose(1000))
    assert 1000 <= text.tokens <= 1200 and not text.exact
    image = tp.Image.from_artifact(await store.save(PNG, "image/png"))
    more = tp.LLMRequest(tp.Message("user", [prose(1000), image]), tools=[WEATHER])
    assert (await llm.count_tokens(more)).tokens > text.tokens + 500


@pytest.mark.parametrize(("status", "words"), [(401, "Bad key."), (500, "Oh."), (404, "model: m")])
async def test_a_failed_count_is_no_estimate(status, words):
    route = {"/v1/messages/count_tokens": httpx.Response(status, json={"error": words})}
    assert (await failure_of(serving(route, api="messages")[0].count_tokens(ASK))).status == status


@pytest.mark.parametrize(
    ("entry", "preset"),
    [
        ({"owned_by": "llamacpp", "meta": {"n_ctx": 4096, "n_ctx_train": 8192}}, "llamacpp"),
        ({"owned_by": "vllm", "max_model_len": 4096}, "vllm"),
        ({"owned_by": "sglang", "max_model_len": 4096}, "sglang"),
        ({"owned_by": "organization_owner"}, "lmstudio"),
        ({"context_length": 4096}, "neutral"),
    ],
)
async def test_a_server_describes_itself(entry, preset):
    loaded = {"key": "big", "loaded_instances": [{"config": {"context_length": 4096}}]}
    routes = {"/v1/models": {"data": [{"id": "big", **entry}, {"id": "small"}]}}
    found = await serving(routes | {"/api/v1/models": {"models": [loaded]}}, None)[0].discover()
    assert (found.profile.name, found.info.model) == (preset, "big")
    assert (found.catalog.selectable, found.catalog.context_window()) == (("big", "small"), 4096)


async def test_ollama_is_made_to_load_its_model():
    loaded = []
    llm, _ = serving(
        {
            "/": lambda: httpx.Response(200, text="Ollama is running"),
            "/v1/models": {"data": [{"id": "m:latest"}]},
            "/api/ps": {"models": loaded},
            "/api/generate": lambda: (
                loaded.append({"name": "m:latest", "context_length": 2048}) or {}
            ),
            "/api/show": {"capabilities": ["completion"]},
        }
    )
    found = await llm.discover()
    assert (found.profile.name, found.info.context_window_tokens) == ("ollama", 2048)
    assert (found.catalog.selectable, found.profile.input_modalities) == (("m",), ("text",))
    assert "reasoning_effort" in found.profile.refused_options
    assert llm.profile.name == "neutral"


async def test_a_list_of_several_pages():
    routes = {
        "/v1/models": {"data": [{"id": "a"}], "has_more": True},
        "/v1/models?after_id=a": {"data": [{"id": "m", "max_input_tokens": 9000}]},
    }
    found = await serving(routes, api="messages", profile="anthropic")[0].discover()
    assert (found.catalog.selectable, found.catalog.context_window()) == (("a", "m"), 9000)


@pytest.mark.parametrize(("given", "window"), [(1000, 1000), (9000, 4096)])
async def test_what_was_configured_stands(given, window):
    routes = {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 4096}]}}
    options = {"models": ["m", "n"], "profile": {"omit_fields": ["store"]}}
    found = await serving(routes, context_window_tokens=given, **options)[0].discover()
    assert (found.profile.name, found.profile.omit_fields) == ("vllm", ("store",))
    assert (found.catalog.selectable, found.catalog.context_window()) == (("m", "n"), window)


@pytest.mark.parametrize("reply", [httpx.Response(404), httpx.Response(200, text="<p>"), [1], {}])
async def test_a_server_that_says_nothing_changes_nothing(reply):
    llm, _ = serving({"/v1/models": reply})
    found = await llm.discover()
    assert (found.info, found.profile, found.catalog) == (llm.info, llm.profile, llm.catalog)


async def test_a_refused_key_is_an_error():
    assert (
        await failure_of(serving({"/v1/models": httpx.Response(401)})[0].discover())
    ).status == 401
