"""The providers' own tools: offered, called, answered and continued."""

import json

import httpx
import msgspec
import pytest

import turnpipe as tp
from previews import body_of, preview
from sdk_types import sdk_problem
from support import PNG, answering, failure_of, from_environment, load_cases, respond, sse
from turnpipe.testing import FakeLLM

SHELL = {"type": "shell_call", "id": "sh_1", "call_id": "c", "action": {"commands": ["ls"]}}
PATCH = {"type": "apply_patch_call", "id": "apc_1", "call_id": "c", "status": "completed"}
PATCH["operation"] = {"type": "delete_file", "path": "a.txt"}
COMPUTER = {"type": "computer_call", "id": "cu_1", "call_id": "c", "status": "completed"}
COMPUTER |= {"actions": [{"type": "screenshot"}], "pending_safety_checks": [{"id": "s"}]}
SEARCH = {"type": "tool_search_call", "call_id": "c", "execution": "client", "arguments": {"q": 1}}
APPROVAL = {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "docs"}
APPROVAL |= {"name": "erase", "arguments": "{}"}
DOCS = {"type": "mcp", "server_label": "docs", "server_url": "https://mcp.test"}
EXIT = {"type": "exit", "exit_code": 0}
PRINTED = '{"output": [{"stdout": "a"}], "job": 7}'
ASK = tp.LLMRequest("Go.")


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def reply_with(*items, streaming=False, status="completed"):
    body = {"status": status, "output": items}
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    stream = sse(*done, {"type": f"response.{status}", "response": body})
    llm = answering("responses", stream if streaming else json.dumps(body).encode())
    return await respond(llm, ASK, streaming)


async def continued(item, content, is_error=False):
    response = await reply_with(item)
    request = ASK.then(response, tp.ToolResult(response.tool_calls[0].id, content, is_error))
    body = body_of(
        msgspec.json.decode(msgspec.json.encode(request), type=tp.LLMRequest), "responses"
    )
    assert sdk_problem("responses", body) is None
    return body["input"][1:]


@pytest.mark.parametrize(
    ("item", "definition"),
    [
        (SHELL, {"type": "shell"}),
        (PATCH, {"type": "apply_patch"}),
        (COMPUTER, {"type": "computer_use_preview"}),
        (SEARCH, {"type": "tool_search"}),
        (APPROVAL, DOCS),
        ({"type": "sketch_call", "call_id": "c", "ink": 1}, {"type": "sketch"}),
    ],
)
async def test_a_call_that_awaits_the_client_is_a_tool_call(item, definition, streaming):
    response = await reply_with(item, streaming=streaming)
    assert response.finish == "tool_calls"
    assert [call.name for call in response.tool_calls] == [
        tp.NativeTool("responses", definition).name
    ]


async def test_a_cut_call_is_not_released(streaming):
    cut = SHELL | {"status": "in_progress"}
    response = await reply_with(cut, streaming=streaming, status="incomplete")
    assert (response.finish, response.tool_calls) == ("length", ())
    await failure_of(reply_with(SHELL | {"status": "incomplete"}), tp.InvalidOutputError)


@pytest.mark.parametrize(
    ("item", "content", "is_error", "expected"),
    [
        (SHELL, "a", False, {"output": [{"stdout": "a", "stderr": "", "outcome": EXIT}]}),
        (SHELL, "[1]", False, {"output": [{"stdout": "[1]", "stderr": "", "outcome": EXIT}]}),
        *(
            (
                SHELL,
                *given,
                {"output": [{"stdout": "", "stderr": "e", "outcome": EXIT | {"exit_code": 1}}]},
            )
            for given in (
                ("e", True),
                ('{"stderr": "e", "exit_code": 1}', False),
                ('{"args": "ls", "returncode": 1, "stdout": null, "stderr": "e"}', False),
            )
        ),
        (SHELL, PRINTED, False, {"output": [{"stdout": PRINTED, "stderr": "", "outcome": EXIT}]}),
        (PATCH, "Done.", False, {"status": "completed", "output": "Done."}),
        (PATCH, "No file.", True, {"status": "failed"}),
        (SEARCH, '[{"type": "apply_patch"}]', False, {"tools": [{"type": "apply_patch"}]}),
        (SEARCH, "Lost.", True, {"tools": []}),
        (APPROVAL, "true", False, {"approve": True, "approval_request_id": "mcpr_1"}),
        (APPROVAL, "true", True, {"approve": False}),
        (APPROVAL, "null", False, {"approve": False}),
        (APPROVAL, "Not today.", False, {"approve": False, "reason": "Not today."}),
    ],
)
async def test_a_result_becomes_the_item_that_answers_its_call(item, content, is_error, expected):
    call, answer = await continued(item, content, is_error)
    assert call == item and expected.items() <= answer.items()


async def test_a_search_can_find_tool_values():
    found = msgspec.json.encode([tp.Tool("add", options={"defer_loading": True})]).decode()
    (tool,) = (await continued(SEARCH, found))[1]["tools"]
    assert (tool["type"], tool["name"], tool["defer_loading"]) == ("function", "add", True)


async def test_a_screenshot_and_its_safety_checks():
    _, answer = await continued(COMPUTER, [tp.Image(PNG)])
    assert answer["output"]["image_url"].startswith("data:image/png")
    assert "acknowledged_safety_checks" not in answer
    checks = {"acknowledged_safety_checks": [{"id": "s"}]}
    assert (
        checks.items()
        <= (await continued(COMPUTER, [json.dumps(checks), tp.Image(PNG)]))[1].items()
    )
    call, answer = await continued(COMPUTER, "No display.", is_error=True)
    assert (call["type"], answer["output"]) == ("function_call", "Error: No display.")


async def test_each_recorded_call_is_answered_in_its_own_form():
    from_environment("TURNPIPE_CASES", "recorded provider traffic")
    answered = set()
    for case in load_cases():
        if "the application must act" in getattr(case, "note", ""):
            response = await respond(case.llm(), ASK, case.stream)
            (call,) = response.tool_calls
            items = body_of(ASK.then(response, tp.ToolResult(call.id, "ok")), case.api)["input"]
            assert call.id in items[-2].values() and call.id in items[-1].values()
            answered.add(items[-1]["type"])
    assert answered == {
        *("shell_call_output", "local_shell_call_output", "apply_patch_call_output"),
        *("tool_search_output", "mcp_approval_response"),
    }


async def test_hosted_work_names_its_container():
    hosted = SHELL | {"environment": {"type": "container_reference", "container_id": "cntr_1"}}
    response = await reply_with(hosted)
    assert (response.finish, response.output[0].container_id) == ("stop", "cntr_1")
    block = {"type": "server_tool_use", "id": "s", "name": "bash_code_execution", "input": {}}
    body = json.dumps({"content": [block], "container": {"id": "cntr_2"}}).encode()
    assert (await answering("messages", body).invoke("Hi")).output[0].container_id == "cntr_2"


async def test_a_toolsets_result_names_its_toolset():
    block = {"type": "tool_use", "id": "c", "name": "left_click", "input": {}}
    body = json.dumps({"content": [block | {"toolset_name": "computer"}]}).encode()
    request = ASK.then(await answering("messages", body).invoke(ASK), tp.ToolResult("c", "ok"))
    _, call, result = body_of(request, "messages")["messages"]
    assert call["content"][0]["toolset_name"] == result["content"][0]["toolset_name"] == "computer"


def test_definitions_go_out_as_given_and_beta_headers_merge():
    bash = {"type": "bash_20250124", "name": "bash"}
    tools = [
        tp.NativeTool("messages", bash, {"Anthropic-Beta": "two, one"}),
        tp.NativeTool("messages", {"type": "x_20260101"}, {"anthropic-beta": "three"}),
        tp.Tool("add", options={"defer_loading": True}),
    ]
    sent = preview(ASK.replace(tools=tools), "messages", headers={"anthropic-beta": "one"})
    assert sent.headers["anthropic-beta"] == "one,two,three"
    first, _, last = json.loads(sent.body)["tools"]
    assert (first, last["defer_loading"]) == (bash, True)
    with pytest.raises(tp.RequestError, match="is for the messages API"):
        preview(ASK.replace(tools=tools), "responses")
    with pytest.raises(tp.RequestError, match="native_tools"):
        preview(ASK.replace(tools=tools), "messages", profile="ollama")


@pytest.mark.parametrize(
    "fields",
    [
        {"authorization": "hunter2"},
        {"headers": {"x-key": "hunter2"}},
        {"server_url": "https://mcp.test/?api_key=hunter2"},
        {"accessToken": "hunter2"},
        {"environment": {"network_policy": {"domain_secrets": [{"value": "hunter2"}]}}},
    ],
)
def test_a_definition_may_not_hold_a_secret(fields):
    for make in (
        lambda: tp.NativeTool("responses", DOCS | fields),
        lambda: tp.Tool("a", options=fields),
    ):
        with pytest.raises(tp.RequestError, match="in a stage") as caught:
            make()
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("headers", [{"authorization": "a"}, {"anthropic-beta": "a\r\nb: c"}])
def test_a_native_tool_takes_only_beta_headers(headers):
    with pytest.raises(tp.RequestError, match="only beta headers"):
        tp.NativeTool("messages", {"type": "bash"}, headers)


def test_extra_adds_a_token_to_a_definition():
    signed = DOCS | {"authorization": "made-up"}
    request = ASK.replace(tools=[tp.NativeTool("responses", DOCS)], extra={"tools": [signed]})
    assert body_of(request, "responses")["tools"] == [signed]


async def test_a_native_call_moves_to_another_api_as_a_function_call():
    request = ASK.then(await reply_with(SHELL), tp.ToolResult("c", "a.txt"))
    assert (await FakeLLM(["Fine."], api="messages").invoke(request)).text == "Fine."


async def test_a_native_tool_runs_in_the_loop():
    bodies = []

    def answer(request):
        bodies.append(json.loads(request.content))
        done = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}
        return httpx.Response(200, json={"output": [done] if bodies[1:] else [SHELL, APPROVAL]})

    functions = [
        (tp.NativeTool("responses", {"type": "shell"}), lambda action: action["commands"][0]),
        (tp.NativeTool("responses", DOCS), lambda call: call["name"] != "erase"),
    ]
    await tp.run_tools(tp.LLM(api_key="k", transport=httpx.MockTransport(answer)), ASK, functions)
    ran, declined = bodies[1]["input"][-2:]
    assert (ran["output"][0]["stdout"], declined["approve"]) == ("ls", False)
