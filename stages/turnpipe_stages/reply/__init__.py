"""The five stages that every reply passes through, from its bytes to `Done`."""

from collections.abc import Sequence

from turnpipe_stages.chain import WireStage

from .account_usage import account_usage
from .assemble_tool_calls import assemble_tool_calls
from .decode import decode
from .decode_wire_names import decode_wire_names
from .normalize_finish import normalize_finish


def reply_stages(wire_stages: Sequence[WireStage]) -> tuple[WireStage, ...]:
    """The first is outermost, so a request goes down this list and its reply comes up."""
    return (
        normalize_finish,
        account_usage,
        decode_wire_names,
        assemble_tool_calls,
        *wire_stages,
        decode,
    )
