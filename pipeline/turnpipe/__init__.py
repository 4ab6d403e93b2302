"""One typed, streaming interface over OpenAI Responses, Chat Completions and Anthropic Messages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from turnpipe_stages.chain import Send, Stage, WireStage
from turnpipe_stages.output.partial_json import PartialJSON
from turnpipe_stages.output.partial_values import PartialValues
from turnpipe_stages.output.split_thinking import SplitThinking
from turnpipe_stages.output.store_artifacts import ArtifactStore, artifact_refs
from turnpipe_stages.output.validate import Validate
from turnpipe_stages.resilience.fallback import Fallback
from turnpipe_stages.resilience.hedge import Hedge
from turnpipe_stages.resilience.limit import Limit
from turnpipe_stages.resilience.retry import Retry
from turnpipe_wire.apis import Api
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
from turnpipe_wire.decode.signals import CallFragment, RawEvent, ReplyEnd, WireEvent
from turnpipe_wire.errors import (
    ConfigError,
    ContextOverflowError,
    InvalidOutputError,
    MaxTurnsError,
    Pause,
    ProviderError,
    RequestError,
    RetryableProviderError,
    TruncatedStreamError,
    TurnpipeError,
    is_transient,
)
from turnpipe_wire.http.messages import HttpRequest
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
from turnpipe_wire.values.info import LLMModelInfo, TokenCount
from turnpipe_wire.values.items import (
    Call,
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
from turnpipe_wire.values.response import Attempt, Finish, LLMResponse, TokenLogprob, Usage
from turnpipe_wire.values.tools import (
    AnyTool,
    CustomTool,
    ImageGeneration,
    NativeTool,
    Tool,
    WebSearch,
)

from .artifacts import FileArtifactStore
from .config.catalog import ModelCatalog, ModelSettings
from .cost import price
from .llm import LLM
from .public_names import publish
from .stream import EventStream
from .system_one import Jev, SystemOne

# These are imported on first use, so that a program that needs none of them starts sooner.
_LAZY = {
    "BlockingLLM": ".blocking",
    "RunDone": ".tools.loop",
    "TurnDone": ".tools.loop",
    "RunEvent": ".tools.run",
    "ToolRun": ".tools.run",
    "run_tools": ".tools.run",
    "ToolFunction": ".tools.toolbox",
    "ToolStage": ".tools.toolbox",
}
_SUBMODULES = ("mcp", "serve", "temporal", "testing")

if TYPE_CHECKING:
    from .blocking import BlockingLLM
    from .tools.loop import RunDone, TurnDone
    from .tools.run import RunEvent, ToolRun, run_tools
    from .tools.toolbox import ToolFunction, ToolStage
else:

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f".{name}", __name__)
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_LAZY[name], __name__), name)
        publish(globals(), [name])
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = [
    "LLM",
    "Answer",
    "AnyTool",
    "Api",
    "ArtifactRef",
    "ArtifactStore",
    "Attempt",
    "BlockingLLM",
    "Call",
    "CallFragment",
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
    "HttpRequest",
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
    "NativeTool",
    "NoulAnswer",
    "NoulQuestion",
    "Opaque",
    "OpaqueItem",
    "Part",
    "PartialJSON",
    "PartialValue",
    "PartialValues",
    "Pause",
    "Profile",
    "ProviderError",
    "Question",
    "RawEvent",
    "Reasoning",
    "ReasoningDelta",
    "ReplyEnd",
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
    "TokenCount",
    "TokenLogprob",
    "Tool",
    "ToolCall",
    "ToolCallDelta",
    "ToolFunction",
    "ToolResult",
    "ToolRun",
    "ToolStage",
    "TruncatedStreamError",
    "TurnDone",
    "TurnpipeError",
    "Usage",
    "Validate",
    "WebSearch",
    "WireEvent",
    "WireStage",
    "artifact_refs",
    "is_transient",
    "price",
    "run_tools",
]


publish(globals(), __all__)
