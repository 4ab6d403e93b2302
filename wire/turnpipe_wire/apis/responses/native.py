"""Calls of the provider's own tools that the client must answer, and the items that answer them.

Such a call becomes a `ToolCall` that keeps its whole item as opaque state. Its `ToolResult` holds
plain text, or JSON text where the answer has more to say than that.
"""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from turnpipe_wire.apis.openai_shared import data_url
from turnpipe_wire.decode.decoder import Raw, member, text_or_none
from turnpipe_wire.encode.media import has_media
from turnpipe_wire.encode.post import JsonObject
from turnpipe_wire.values.items import ToolResult, text_of
from turnpipe_wire.values.media import Image

_APPROVAL = "mcp_approval_request"
_APPROVING_WORDS = ("true", "yes", "ok", "approve", "approved", "allow")
# The field that holds each kind's arguments. Of any other kind, all but the envelope is arguments.
_ARGUMENTS = {
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
    "tool_search_call": "arguments",
}
_ENVELOPE = ("type", "id", "call_id", "status", "caller")
_NEEDS_AN_ID = ("computer_call", "local_shell_call")


def awaits_client(item: Raw) -> bool:
    """Some kinds are run by either side, and the item says which."""
    kind = item["type"]
    if kind == "shell_call":
        return member(item.get("environment"), "type") in (None, "local")
    if kind == "tool_search_call":
        return item.get("execution") != "server" and bool(item.get("call_id"))
    return kind in _ANSWERS


def looks_unanswered(item: Raw) -> bool:
    """Whether an item of an unknown kind, which ends its reply, has the shape of such a call."""
    has_result = item.get("output") or item.get("result") or item.get("results")
    return item["type"].endswith("_call") and bool(item.get("call_id")) and not has_result


def as_call(item: Raw) -> tuple[str | None, str, Any]:
    """Return the call's id, the `name` of its `NativeTool`, and its arguments."""
    kind = item["type"]
    if kind in _ARGUMENTS:
        arguments = item.get(_ARGUMENTS[kind])
    else:
        arguments = {key: value for key, value in item.items() if key not in _ENVELOPE}
    if kind == _APPROVAL:
        return text_or_none(item.get("id")), f"mcp_{item.get('server_label')}", arguments
    return text_or_none(item.get("call_id")), kind.removesuffix("_call"), arguments


def replayed(item: Raw, call_id: str, with_reasoning: bool) -> JsonObject:
    """An item's own id ties it to the reasoning before it, so the two go back only together."""
    if item["type"] == _APPROVAL:  # Its answer is paired with it by that id.
        return item
    entry = item | {"call_id": call_id}
    if not with_reasoning and (own_id := entry.pop("id", None)) and item["type"] in _NEEDS_AN_ID:
        digest = hashlib.sha256(ascii(own_id).encode()).hexdigest()[:32]
        entry["id"] = f"{str(own_id).partition('_')[0]}_{digest}"
    return entry


def answer(call: Raw, result: ToolResult) -> JsonObject | None:
    """Return the item that answers *call*, or None if this result does not fit into one."""
    text = text_of(result.content)
    try:
        given = None if result.is_error else msgspec.json.decode(text)
    except (ValueError, RecursionError):
        given = None
    fields = _ANSWERS.get(call["type"], _text_output)(call, result, text, given)
    if fields is None or call["type"] == _APPROVAL:
        return fields
    caller = {"caller": call["caller"]} if call.get("caller") else {}
    return {"type": f"{call['type']}_output", "call_id": result.call_id, **fields, **caller}


def _text_output(call: Raw, result: ToolResult, text: str, given: Any) -> JsonObject | None:
    return (
        None
        if has_media(result.content)
        else {"output": f"Error: {text}" if result.is_error else text}
    )


def _shell(call: Raw, result: ToolResult, text: str, given: Any) -> JsonObject | None:
    if has_media(result.content):
        return None
    is_item = isinstance(given, dict) and given.keys() <= {
        *_ENVELOPE,
        "output",
        "max_output_length",
    }
    runs = given.get("output") if is_item else given
    runs = [*map(_as_run, runs if isinstance(runs, list) else [runs])]
    if not (runs and all(map(_is_run, runs))):
        runs = [{"stderr": text, "exit_code": 1} if result.is_error else {"stdout": text}]
    output = [
        {
            "stdout": run.get("stdout") or "",
            "stderr": run.get("stderr") or "",
            "outcome": run.get("outcome") or {"type": "exit", "exit_code": run.get("exit_code", 0)},
        }
        for run in runs
    ]
    limit = member(call.get("action"), "max_output_length")
    return {"output": output, **({"max_output_length": limit} if limit else {})}


def _as_run(value: Any) -> Any:
    """Respell what `subprocess` gives, or else a command that failed would seem to exit with 0."""
    if not isinstance(value, dict):
        return value
    run = {k: v for k, v in value.items() if v is not None or k not in ("stdout", "stderr")}
    if "returncode" in run and "exit_code" not in run:
        run["exit_code"] = run.pop("returncode")
        run.pop("args", None)
    return run


def _is_run(value: Any) -> bool:
    """A command may print JSON of its own, so only an object of just these fields counts."""
    fields = {"stdout": str, "stderr": str, "exit_code": int, "outcome": dict}
    if not (isinstance(value, dict) and value):
        return False
    outcome = value.get("outcome", {"type": "timeout"})
    exited = member(outcome, "type") == "exit" and type(member(outcome, "exit_code")) is int
    return all(type(entry) is fields.get(key) for key, entry in value.items()) and (
        exited or outcome == {"type": "timeout"}
    )


def _patch(call: Raw, result: ToolResult, text: str, given: Any) -> JsonObject | None:
    if has_media(result.content):
        return None
    failed = result.is_error or member(given, "status") == "failed"
    return {"status": "failed" if failed else "completed", **({"output": text} if text else {})}


def _computer(call: Raw, result: ToolResult, text: str, given: Any) -> JsonObject | None:
    """A safety check is acknowledged only when the result says so."""
    checks = member(given, "acknowledged_safety_checks")
    parts = () if isinstance(result.content, str) else result.content
    media = [part for part in parts if not isinstance(part, str)]
    if result.is_error or len(media) != 1 or not isinstance(image := media[0], Image):
        return None
    source: JsonObject = {"file_id": image.file_id} if image.file_id else {}
    screenshot = source or {"image_url": image.url or data_url(image)}
    acknowledged = {"acknowledged_safety_checks": checks} if checks else {}
    return {"output": {"type": "computer_screenshot", **screenshot}, **acknowledged}


def _found_tools(call: Raw, result: ToolResult, text: str, given: Any) -> JsonObject | None:
    """The definitions may be the API's own, or `Tool` values as JSON."""
    found = member(given, "tools") if isinstance(given, dict) else given
    tools = [
        {"parameters": {"type": "object", "properties": {}}, "strict": False}
        | {key: value for key, value in tool.items() if key != "options"}
        | {"type": "function", **tool.get("options", {})}
        if tool["type"] == "tool"
        else tool
        for tool in (found if isinstance(found, list) else ())
        if member(tool, "type")
    ]
    return {"type": "tool_search_output", "execution": "client", "tools": tools}


def _approval(call: Raw, result: ToolResult, text: str, given: Any) -> JsonObject:
    """Anything but a clear yes declines, so that a handler's mistake never approves a call."""
    says_yes = text.strip(" .!\n").lower() in _APPROVING_WORDS or member(given, "approve") is True
    approve = says_yes and not result.is_error
    reason = member(given, "reason") if isinstance(given, dict) else given is None and text
    return {
        "type": "mcp_approval_response",
        "approval_request_id": call.get("id"),
        "approve": approve,
        **({"reason": str(reason)} if reason and not approve else {}),
    }


_ANSWERS: dict[str, Callable[[Raw, ToolResult, str, Any], JsonObject | None]] = {
    "shell_call": _shell,
    "local_shell_call": _text_output,
    "apply_patch_call": _patch,
    "computer_call": _computer,
    "tool_search_call": _found_tools,
    _APPROVAL: _approval,
}
