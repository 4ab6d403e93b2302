"""Chat Completions in its server role."""

from turnpipe_wire.apis import openai_server
from turnpipe_wire.serve.importer import FieldRules
from turnpipe_wire.serve.role import ServerRole

from .parse import parse
from .render import ChatRenderer

ROLE = ServerRole(
    parse=parse,
    rules=FieldRules(
        harmless={*openai_server.HARMLESS, "prediction", "tool_calls.extra_content"},
        defaults={
            **openai_server.DEFAULTS,
            "n": (1,),
            "logit_bias": ({},),
            "modalities": (["text"],),
            "verbosity": ("medium",),
            "response_format": ({"type": "text"},),
            "messages.prefix": (False,),
        },
        tuning={
            *openai_server.TUNING,
            *("logit_bias", "repetition_penalty", "verbosity", "response_format", "tool_choice"),
            *("messages.name", "messages.prefix"),
        },
        account=openai_server.ACCOUNT,
    ),
    history_field="messages",
    renderer=ChatRenderer,
    state_fields={
        "reasoning": {
            "field": (None, "reasoning_content", "reasoning", "content"),
            "reasoning_details": None,
            "extra_content": None,
        },
        "call": {"extra_content": None},
    },
    vital_call_field="extra_content",
)
