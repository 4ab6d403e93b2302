"""What the finish reasons of real servers mean. One that is not listed is a normal stop."""

from typing import Literal, TypeAlias

Meaning: TypeAlias = Literal["stop", "length", "refusal", "pause", "failure", "invalid_output"]

_REASONS: dict[Meaning, str] = {
    "stop": "stop end_turn stop_sequence tool_calls tool_use",
    "length": "length model_length max_tokens max_output_tokens model_context_window_exceeded",
    "refusal": """content_filter content_filtered guardrail_intervened refusal sensitive safety
        recitation prohibited_content blocklist spii image_safety image_prohibited_content
        image_recitation language""",
    "pause": "pause_turn",
    "failure": "error abort network_error insufficient_system_resource",
    "invalid_output": """function_call_filter malformed_function_call unexpected_tool_call
        too_many_tool_calls repetition schema_enforcement_failed malformed_response
        missing_thought_signature""",
}
_MEANINGS = {reason: meaning for meaning, names in _REASONS.items() for reason in names.split()}


def meaning_of(reason: str | None) -> Meaning:
    """Some servers add a colon and a detail, as in "content_filter: PROHIBITED_CONTENT"."""
    reason = reason or "stop"
    return _MEANINGS.get(reason) or _MEANINGS.get(reason.partition(":")[0].strip().lower(), "stop")
