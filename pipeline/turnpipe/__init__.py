"""One typed, streaming interface over OpenAI Responses, Chat Completions and Anthropic Messages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from turnpipe_stages.chain import Send, Stage
from turnpipe_stages.output.partial_json import PartialJSON
from turnpipe_stages.output.partial_values import PartialValues
from turnpipe_stages.output.split_thinking import SplitThinking
from turnpipe_stages.output.store_artifacts import ArtifactStore, artifact_refs
from turnpipe_stages.output.validate import Validate
from turnpipe_stages.resilience.fallback import Fallback
from turnpipe_stages.resilience.hedge import Hedge
from turnpipe_stages.resilience.limit import Limit
from turnpipe_stages.resilience.retry import Retry
from turnpipe_wire.apis.system_one import (
    Answer,
    ChoiceAnswer,
    ChoiceQuestion,
    NoulAnswer,
    NoulQuestion,
    Question,
    ScoreAnswer,
    ScoreQuestion,
)
from turnpipe_wire.errors import (
    ConfigError,
    ContextOverflowError,
    InvalidOutputError,
    MaxTurnsError,
    ProviderError,
    RequestError,
    RetryableProviderError,
    TruncatedStreamError,
    TurnpipeError,
)
from turnpipe_wire.servers.profile import Profile
from turnpipe_wire.values.events import (
    Done,
    Event,
    PartialValue,
    ReasoningDelta,
    Restart,
    TextDelta,
    ToolCallDelta,
)
from turnpipe_wire.values.info import LLMModelInfo
from turnpipe_wire.values.items import (
    Citation,
    CustomToolCall,
    HostedToolCall,
    Item,
    Message,
    Opaque,
    OpaqueItem,
    Part,
    Reasoning,
    ToolCall,
    ToolResult,
)
from turnpipe_wire.values.media import ArtifactRef, File, Image
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.response import Finish, LLMResponse, Usage
from turnpipe_wire.values.tools import CustomTool, ImageGeneration, Tool, WebSearch

from .artifacts import FileArtifactStore
from .config.catalog import ModelCatalog, ModelSettings
from .cost import price
from .llm import LLM
from .stream import EventStream
from .system_one import Jev, SystemOne
from .tools.loop import RunDone, TurnDone
from .tools.run import RunEvent, ToolRun, run_tools
from .tools.toolbox import ToolFunction

if TYPE_CHECKING:
    from .blocking import BlockingLLM
else:

    def __getattr__(name: str) -> Any:
        if name == "BlockingLLM":  # Its threading machinery would slow every start.
            return import_module(".blocking", __name__).BlockingLLM
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "LLM",
    "Answer",
    "ArtifactRef",
    "ArtifactStore",
    "BlockingLLM",
    "ChoiceAnswer",
    "ChoiceQuestion",
    "Citation",
    "ConfigError",
    "ContextOverflowError",
    "CustomTool",
    "CustomToolCall",
    "Done",
    "Event",
    "EventStream",
    "Fallback",
    "File",
    "FileArtifactStore",
    "Finish",
    "Hedge",
    "HostedToolCall",
    "Image",
    "ImageGeneration",
    "InvalidOutputError",
    "Item",
    "Jev",
    "LLMModelInfo",
    "LLMRequest",
    "LLMResponse",
    "Limit",
    "MaxTurnsError",
    "Message",
    "ModelCatalog",
    "ModelSettings",
    "NoulAnswer",
    "NoulQuestion",
    "Opaque",
    "OpaqueItem",
    "Part",
    "PartialJSON",
    "PartialValue",
    "PartialValues",
    "Profile",
    "ProviderError",
    "Question",
    "Reasoning",
    "ReasoningDelta",
    "RequestError",
    "Restart",
    "Retry",
    "RetryableProviderError",
    "RunDone",
    "RunEvent",
    "ScoreAnswer",
    "ScoreQuestion",
    "Send",
    "SplitThinking",
    "Stage",
    "SystemOne",
    "TextDelta",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolFunction",
    "ToolResult",
    "ToolRun",
    "TruncatedStreamError",
    "TurnDone",
    "TurnpipeError",
    "Usage",
    "Validate",
    "WebSearch",
    "artifact_refs",
    "price",
    "run_tools",
]
