"""Every Python example in the README and docs/ runs, against a model that plays along."""

import ast
import inspect
import json
import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import anyio
import httpx
import pytest
from azure.core.credentials import AccessToken
from botocore.credentials import Credentials as AwsLogin
from google.oauth2.credentials import Credentials as GoogleLogin

import turnpipe as tp
from strategies import frames_of
from support import APIS, PARIS, PDF, PNG, ROOT
from turnpipe.testing import Reply

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DECISIONS = {
    "refund": {"type": "noul", "noul": 1},
    "team": {
        "type": "choice",
        "choice": "other",
        "confidence": 1,
        "probabilities": {"shipping": 0, "other": 1},
    },
    "urgency": {
        "type": "score",
        "score": 2,
        "confidence": 1,
        "probabilities": {"0": 0, "1": 0, "2": 1},
    },
}


@pytest.fixture
def anyio_backend():
    return "asyncio"


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def play_along(request):
    if request.url.path.endswith("systemone"):
        return httpx.Response(200, json={"answers": DECISIONS})
    paths = {api.replace("_", "/"): api for api in APIS} | {"rawpredict": "messages"}
    api = next((api for end, api in paths.items() if request.url.path.lower().endswith(end)), None)
    if api is None:
        return httpx.Response(404)
    reply = Reply("Hello there.", usage=tp.Usage(9, 3))
    if forced := re.search(rb'"tool_choice":{"type":"custom","name":"(\w+)"', request.content):
        reply = Reply(calls=[tp.CustomToolCall("call_1", forced[1].decode(), "SELECT 1")])
    elif b"get_weather" in request.content and b"18 " not in request.content:
        reply = Reply(calls=[PARIS])
    elif b"json_schema" in request.content:
        reply = Reply('{"city": "Paris", "degrees": null}')
    streaming = json.loads(request.content).get("stream")
    return httpx.Response(200, content=b"".join(frames_of(api, reply, streaming)))


def with_a_pretend_server(client):
    """An example reaches a real socket only if it has started a server of its own."""

    class Pretending(client):
        def __init__(self, model=None, **options):
            if "://127.0.0.1:" not in options.get("base_url", ""):
                options.pop("tls", None)
                options["transport"] = httpx.MockTransport(play_along)
            super().__init__(*filter(None, [model]), **options)

    return Pretending


@pytest.fixture
def made_up_cloud_logins(monkeypatch):
    """The clouds' own libraries run, but none of them looks for real credentials."""
    entra = SimpleNamespace(get_token=lambda *scopes, **_: AccessToken("eyJh.b.c", 2**40))
    monkeypatch.setattr("azure.identity.DefaultAzureCredential", lambda: entra)
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: AwsLogin("a", "b"))
    monkeypatch.setattr("google.auth.default", lambda scopes: (GoogleLogin("ya29.a"), "my-project"))


@pytest.fixture
def workplace(tmp_path, monkeypatch, made_up_cloud_logins):
    for name in "LLM", "Jev":
        monkeypatch.setattr(tp, name, with_a_pretend_server(getattr(tp, name)))
    for vendor in "OPENAI", "ANTHROPIC", "TYPESAFE":
        monkeypatch.setenv(f"{vendor}_API_KEY", "not-a-real-key")
    if binary := os.environ.get("TEMPORAL_BIN"):
        monkeypatch.setenv("PATH", str(Path(binary).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    Path("chart.png").write_bytes(PNG)
    Path("report.pdf").write_bytes(PDF)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
async def test_examples_run(page, workplace):
    names = {"__name__": __name__, "tp": tp, "llm": tp.LLM()}
    for block in blocks(page, "python"):
        if "temporal.connect" in block and not shutil.which("temporal"):
            pytest.skip("durable runs: no `temporal` on PATH, and TEMPORAL_BIN is not set")
        code = compile(block, page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if code.co_flags & inspect.CO_COROUTINE:
            await eval(code, names)
        else:
            await anyio.to_thread.run_sync(exec, code, names)
    for block in blocks(page, "toml"):
        Path("config.toml").write_text(block)
        assert tp.LLM.from_config("config.toml").info.model in block


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https://)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
