"""Messages in its server role."""

from turnpipe_wire.serve.importer import FieldRules
from turnpipe_wire.serve.role import ServerRole

from .parse import parse
from .render import MessagesRenderer

ROLE = ServerRole(
    parse=parse,
    rules=FieldRules(
        harmless={"metadata"},
        defaults={
            "service_tier": ("auto",),
            "speed": ("standard",),
            "thinking": ({"type": "disabled"},),
            "tool_use.caller": ({"type": "direct"},),
            "tools.defer_loading": (False,),
            "content.citations": ({"enabled": False},),
        },
        tuning={
            *("top_k", "thinking", "tool_choice", "output_config.task_budget"),
            *("tools.defer_loading", "tools.input_examples", "tool_use.toolset_name"),
            *("content.citations", "content.context", "content.search_result", "tool_use.caller"),
        },
        account={"service_tier", "speed", "inference_geo"},
    ),
    history_field="messages",
    renderer=MessagesRenderer,
    state_fields={
        "reasoning": {
            "type": ("thinking", "redacted_thinking"),
            "thinking": None,
            "signature": None,
            "data": None,
        },
    },
)
