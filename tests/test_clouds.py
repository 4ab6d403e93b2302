"""Each cloud's official client and turnpipe send the same request. The credentials are made up."""

import json
from contextlib import suppress

import anthropic
import httpx2
import openai
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import turnpipe as tp
from support import failure_of, respond

KEY, ENTRA, GOOGLE = "made-up-key", "eyJtYWRl.dXA.c2ln", "ya29.made-up"
AZURE, VERSION = "https://mine.openai.azure.com", "2026-10-01"
MANTLE = "https://bedrock-mantle.us-east-1.api.aws"
RUNTIME = "https://bedrock-runtime.us-east-1.amazonaws.com"
FOUNDRY = "https://mine.services.ai.azure.com/anthropic/v1"
AUTH_HEADERS = (
    "authorization",
    "api-key",
    "x-api-key",
    "anthropic-version",
    "x-amz-security-token",
)
OPENAI_APIS = ("responses", "chat_completions")


@pytest.fixture
def anyio_backend():
    return "asyncio"


def azure(**credentials):
    return lambda **more: openai.AzureOpenAI(
        azure_endpoint=AZURE, api_version=VERSION, **credentials, **more
    )


def plain(url, key):
    return lambda **more: openai.OpenAI(base_url=url, api_key=key, **more)


def vertex(region):
    return lambda **more: anthropic.AnthropicVertex(
        region=region, project_id="p", access_token=GOOGLE, **more
    )


def foundry(**credentials):
    return lambda **more: anthropic.AnthropicFoundry(resource="mine", **credentials, **more)


def mantle(**credentials):
    return lambda **more: anthropic.AnthropicBedrockMantle(
        aws_region="us-east-1", **credentials, **more
    )


V1_HOSTS = ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com")
PLAIN_ROUTES = [
    *((f"https://mine.{host}/openai/v1", key) for host in V1_HOSTS for key in (KEY, ENTRA)),
    (f"{MANTLE}/openai/v1", KEY),
    (f"{RUNTIME}/openai/v1", KEY),
]
VERTEX_HOSTS = {
    "global": "aiplatform",
    "us-east5": "us-east5-aiplatform",
    "eu": "aiplatform.eu.rep",
}
# Each is an API, turnpipe's base URL and key, and the official client.
ROUTES = [
    *((api, url, key, plain(url, key)) for url, key in PLAIN_ROUTES for api in OPENAI_APIS),
    *(
        (api, f"{AZURE}/openai?api-version={VERSION}", KEY, azure(api_key=KEY))
        for api in OPENAI_APIS
    ),
    *(
        (api, f"{AZURE}/openai?api-version={VERSION}", lambda: ENTRA, azure(azure_ad_token=ENTRA))
        for api in OPENAI_APIS
    ),
    ("messages", FOUNDRY, KEY, foundry(api_key=KEY)),
    ("messages", FOUNDRY, lambda: ENTRA, foundry(azure_ad_token_provider=lambda: ENTRA)),
    ("messages", f"{MANTLE}/anthropic/v1", KEY, mantle(api_key=KEY)),
    *(
        (
            "messages",
            f"https://{host}.googleapis.com/v1/projects/p/locations/{region}",
            GOOGLE,
            vertex(region),
        )
        for region, host in VERTEX_HOSTS.items()
    ),
]


async def both_requests(api, official, streaming, model, **options):
    """What turnpipe sends, and what the official client sends for the same parameters."""
    seen = []
    transport = httpx2.MockTransport(lambda request: seen.append(request) or httpx2.Response(418))
    await failure_of(
        respond(tp.LLM(model, api=api, transport=transport, **options), "Hi", streaming)
    )
    parameters = json.loads(seen[0].content) | {"model": model}
    parameters.pop("anthropic_version", None)
    with official(
        http_client=httpx2.Client(transport=transport), max_retries=0, timeout=9
    ) as client:
        resource = client.chat.completions if api == "chat_completions" else getattr(client, api)
        with suppress(openai.APIStatusError, anthropic.APIStatusError):
            resource.create(**parameters)
    return seen


def essentials(request):
    headers = {name: request.headers.get(name) for name in AUTH_HEADERS}
    return request.method, str(request.url), headers, json.loads(request.content)


@pytest.mark.parametrize(
    ("api", "url", "key", "official"), ROUTES, ids=[f"{r[0]} {r[1]}" for r in ROUTES]
)
async def test_the_same_request_as_the_official_client(api, url, key, official, streaming):
    model = "claude-haiku-4-5@20251001" if api == "messages" else "my-deployment"
    ours, theirs = await both_requests(api, official, streaming, model, base_url=url, api_key=key)
    assert essentials(ours) == essentials(theirs)


async def test_sigv4_through_auth(streaming):
    credentials = Credentials("AKIAMADEUP", "made-up-secret", "made-up-session")
    signer = SigV4Auth(credentials, "bedrock-mantle", "us-east-1")

    def sign(request):
        signed = AWSRequest(request.method, request.url, request.headers, request.body)
        signer.add_auth(signed)
        return dict(signed.headers)

    def signature_holds(request):
        """Signs what arrived again, as AWS does."""
        names = request.headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        headers = {name: request.headers[name] for name in names}
        again = AWSRequest(request.method, str(request.url), headers, request.content)
        again.context["timestamp"] = request.headers["x-amz-date"]
        text = signer.string_to_sign(again, signer.canonical_request(again))
        return request.headers["authorization"].endswith(signer.signature(text, again))

    official = mantle(
        aws_access_key="AKIAMADEUP",
        aws_secret_key="made-up-secret",
        aws_session_token="made-up-session",
    )
    model, url = "anthropic.claude-opus-5-5", f"{MANTLE}/anthropic/v1"
    requests = await both_requests("messages", official, streaming, model, base_url=url, auth=sign)
    assert all(map(signature_holds, requests))
    for request in requests:  # They sign different headers, so only the scope can be the same.
        request.headers["authorization"] = request.headers["authorization"].split(",")[0]
    assert essentials(requests[0]) == essentials(requests[1])


@pytest.mark.parametrize(
    ("api", "url", "variable", "header"),
    [
        ("responses", f"{AZURE}/openai/v1", "AZURE_OPENAI_API_KEY", "authorization"),
        ("chat_completions", f"{AZURE}/openai/deployments/d", "AZURE_OPENAI_API_KEY", "api-key"),
        ("messages", FOUNDRY, "ANTHROPIC_FOUNDRY_API_KEY", "api-key"),
        ("messages", f"{MANTLE}/anthropic/v1", "AWS_BEARER_TOKEN_BEDROCK", "authorization"),
        ("messages", f"{RUNTIME}/anthropic/v1", "AWS_BEARER_TOKEN_BEDROCK", "x-api-key"),
    ],
)
def test_each_cloud_has_its_own_variable(monkeypatch, api, url, variable, header):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert header not in tp.LLM(api=api, base_url=url).preview("Hi").headers
    monkeypatch.setenv(variable, KEY)
    assert header in tp.LLM(api=api, base_url=url).preview("Hi").headers


def test_a_models_name_stays_one_segment_of_the_path():
    llm = tp.LLM(api="chat_completions", base_url=f"{AZURE}/openai", api_key=KEY)
    url = llm.preview(tp.LLMRequest("Hi", model="../a b?c#\r\n")).url
    assert url == f"{AZURE}/openai/deployments/..%2Fa%20b%3Fc%23%0D%0A/chat/completions"
    with pytest.raises(tp.RequestError, match="path"):
        llm.preview(tp.LLMRequest("Hi", model=".."))
