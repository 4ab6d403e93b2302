"""Catches a reply that disobeys its request, as servers ignore some options without an error."""

import re
from itertools import takewhile

from turnpipe_stages.ledger import Exchange
from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.servers.recognition import is_hinted_by
from turnpipe_wire.values.items import HostedToolCall, Message, OpaqueItem, ToolResult
from turnpipe_wire.values.request import TOOL_MODES, LLMRequest
from turnpipe_wire.values.response import Finish, LLMResponse
from turnpipe_wire.values.tools import CustomTool, Tool

# A server does these by itself, whatever the model chooses.
_HOUSEKEEPING = re.compile("compaction|list_tools")


def check_tool_options(request: LLMRequest, response: LLMResponse) -> None:
    """Raise if the calls are not those that `tool_choice` and `parallel_tool_calls` allow."""
    choice, names = request.tool_choice or "auto", [call.name for call in response.tool_calls]
    problem, code = "", "tool_choice"
    if request.parallel_tool_calls is False and len(names) > 1:
        problem, code = f"made {len(names)} calls", "parallel_tool_calls"
    elif choice == "none" and names:
        problem = f"called {names[0]!r}"
    elif choice not in ("auto", "none"):
        # A forced hosted tool may be followed by a call of any other.
        is_run_here = any(t.name == choice and type(t) in (Tool, CustomTool) for t in request.tools)
        others = [] if choice in TOOL_MODES else [name for name in names if name != choice]
        if others and (is_run_here or not _has_hosted_work(request, response)):
            problem = f"called {others[0]!r}"
        elif (
            not names and response.finish is Finish.STOP and not _has_hosted_work(request, response)
        ):
            problem = "called no tool"
    if problem:
        asked = f"{code}={getattr(request, code)!r}"
        problem = f"the server ignored {asked}: the model {problem}"
        raise InvalidOutputError(problem, raw=response.text, code=code)


async def check_tools_were_usable(exchange: Exchange, response: LLMResponse) -> None:
    """For a reply with no call to a request with a schema and tools. It may be made up."""
    if exchange.server.schema_with_tools == "unknown" and is_hinted_by(response.id):
        await exchange.client.ask_what_it_is()
    server = exchange.server
    if server.schema_with_tools == "disables_tools":
        raise InvalidOutputError(
            f"on {server.name}, a schema stops the model from calling tools, so this answer was "
            "made without them: use run_tools, which applies the schema in a last turn",
            raw=response.text,
            code="schema_with_tools",
        )


async def check_documents_were_read(exchange: Exchange, response: LLMResponse) -> None:
    """A local server that has no profile drops a document, and the model makes its content up."""
    if exchange.client.target.profile.name != "neutral":
        return
    if exchange.server.name == "neutral" and is_hinted_by(response.id):
        await exchange.client.ask_what_it_is()
    name = exchange.server.name
    if "file" not in Profile.preset(name).input_modalities:
        raise InvalidOutputError(
            f"{name} drops a file that is sent over this API, so this answer was made without it: "
            f'set profile="{name}", which sends a text file as text',
            raw=response.text,
            code="file_dropped",
        )


def _has_hosted_work(request: LLMRequest, response: LLMResponse) -> bool:
    """A turn that was paused did its work in the part that is already in the history."""

    def is_the_models(item: object) -> bool:
        return item.role == "assistant" if type(item) is Message else type(item) is not ToolResult

    turn = [*response.output, *takewhile(is_the_models, reversed(request.input))]
    kinds = [item.kind for item in turn if type(item) is OpaqueItem]
    kinds += [item.name for item in turn if type(item) is HostedToolCall]
    return any(not _HOUSEKEEPING.search(kind) for kind in kinds)
