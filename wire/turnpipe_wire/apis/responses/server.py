"""Responses in its server role."""

from turnpipe_wire.apis import openai_server
from turnpipe_wire.serve.importer import FieldRules
from turnpipe_wire.serve.role import ServerRole

from .parse import parse
from .render import ResponsesRenderer

ROLE = ServerRole(
    parse=parse,
    rules=FieldRules(
        harmless={
            *openai_server.HARMLESS,
            *("include", "client_metadata", "input.phase", "input.format"),
        },
        defaults={
            **openai_server.DEFAULTS,
            "background": (False,),
            "truncation": ("disabled",),
            "text.format": ({"type": "text"},),
            "text.verbosity": ("medium",),
            "input.caller": ({"type": "direct"},),
        },
        tuning={
            *openai_server.TUNING,
            *("truncation", "max_tool_calls", "top_logprobs", "tool_choice"),
            *("text.format", "text.verbosity", "reasoning.context"),
            *("tools.output_schema", "input.namespace", "input.caller"),
        },
        account=openai_server.ACCOUNT,
    ),
    history_field="input",
    renderer=ResponsesRenderer,
    state_fields={
        "reasoning": {
            "type": ("reasoning",),
            **dict.fromkeys(("id", "summary", "content", "encrypted_content", "format")),
            "signature": None,
        },
        "text": {"id": None, "phase": None},
        "call": {"id": None, "namespace": None, "caller": None},
    },
)
