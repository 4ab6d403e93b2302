"""Durable model calls and tool loops on Temporal. Needs the `temporal` extra."""

from turnpipe_wire.errors import ConfigError

try:
    import temporalio  # noqa: F401
except ImportError:
    raise ConfigError("durable runs need an extra: install turnpipe with [temporal]") from None

from ..public_names import publish
from .activities import Activities
from .approvals import approve, deny, open_calls
from .cluster import RUNNER, connect, create_worker, run_workflow_once
from .conversations import RunState, run_state
from .converter import DATA_CONVERTER
from .workflows import DEFAULT_RETRY, ToolWorkflow, call_model, run_tools

__all__ = [
    "DATA_CONVERTER",
    "DEFAULT_RETRY",
    "RUNNER",
    "Activities",
    "RunState",
    "ToolWorkflow",
    "approve",
    "call_model",
    "connect",
    "create_worker",
    "deny",
    "open_calls",
    "run_state",
    "run_tools",
    "run_workflow_once",
]


publish(globals(), __all__)
