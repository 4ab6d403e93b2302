"""A model's finished reply."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal, TypeAlias, TypeVar

from msgspec.structs import force_setattr

from turnpipe_wire.errors import InvalidOutputError
from turnpipe_wire.schema.parse import parse_typed

from .base import Value
from .items import Call, Message, OutputItem, Reasoning

T = TypeVar("T")


class Finish(StrEnum):
    """Why a reply ended. Each member equals its name in lower case, such as "stop".

    Only `stop` is a finished answer. `pause` means that the provider's own tools need another turn.
    """

    STOP = "stop"
    TOOL_CALLS = "tool_calls"
    LENGTH = "length"
    REFUSAL = "refusal"
    PAUSE = "pause"


class Usage(Value, frozen=True, omit_defaults=False):
    """Token counts. Input includes cache reads and writes, and output includes reasoning.

    `reported` is false when the server sent no counts, or none for some part of a sum.
    """

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    reported: bool = True

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.reported and other.reported,
        )

    def __radd__(self, zero: int) -> "Usage":
        """Lets `sum` start from 0."""
        return self if zero == 0 else NotImplemented


NO_USAGE = Usage(reported=False)


class SideRun(Value, frozen=True):
    """A model run that the server made for a reply and bills apart, such as a compaction."""

    usage: Usage
    model: str | None = None
    hour_cache_write_tokens: int = 0


class Billing(Value, frozen=True):
    """What a reply says of its price, beyond the counts in its `Usage`. `price` reads this."""

    service_tier: str | None = None
    speed: str | None = None
    hour_cache_write_tokens: int = 0
    web_searches: int = 0
    side_runs: tuple[SideRun, ...] = ()


class TokenLogprob(Value, frozen=True, gc=False):
    """One token of an answer, and the natural logarithm of its probability.

    `top` lists the likeliest tokens for that place, as many as the request's `logprobs` asked for.
    """

    token: str
    logprob: float
    top: tuple["TokenLogprob", ...] = ()


Outcome: TypeAlias = Literal["done", "error", "cancelled"]


class Attempt(Value, frozen=True, omit_defaults=False):
    """One request that went out to a server, however it ended.

    `usage` is what the server had reported by then, and `seconds` is how long the attempt took.
    `headers` are the reply's, in lower case and without cookies or secrets.
    """

    model: str
    endpoint: str
    outcome: Outcome
    usage: Usage = NO_USAGE
    seconds: float = 0.0
    request_id: str | None = None
    headers: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    billing: Billing | None = None


class LLMResponse(Value, frozen=True, omit_defaults=False):
    """A model's reply: its output, why it ended, and what it used.

    `output` holds the items in the provider's order. `truncated` says that the token limit was hit.
    `usage` is that of the attempt that answered, and `discarded` lists the attempts that a stage
    such as `Retry` threw away on the way. `logprobs` has an entry for each token of the text, if
    the request asked for them.
    """

    output: Sequence[OutputItem] = ()
    usage: Usage = NO_USAGE
    model: str = ""
    finish: Finish = Finish.STOP
    truncated: bool = False
    raw_finish: str | None = None
    request_id: str | None = None
    endpoint: str = ""
    id: str | None = None
    discarded: tuple[Attempt, ...] = ()
    billing: Billing | None = None
    logprobs: tuple[TokenLogprob, ...] = ()

    def __post_init__(self) -> None:
        if type(self.output) is not tuple:
            force_setattr(self, "output", tuple(self.output))

    @property
    def text(self) -> str:
        """All of the visible text, joined."""
        return "".join(self._texts(refusal=False))

    @property
    def refusal(self) -> str | None:
        """The words of a refusal. Some have none, so test `finish` to detect one."""
        return "".join(self._texts(refusal=True)) or None

    @property
    def reasoning(self) -> str:
        """All of the readable reasoning, joined."""
        return "".join([item.text for item in self.output if isinstance(item, Reasoning)])

    @property
    def tool_calls(self) -> tuple[Call, ...]:
        """The calls that the application must run."""
        return tuple([item for item in self.output if isinstance(item, Call)])

    def parse(self, kind: type[T]) -> T:
        """The final message, validated as *kind*.

        Raises `InvalidOutputError` with the code "refusal", "truncated" or "mismatch".
        """
        text = next(filter(None, reversed(self._texts(refusal=False))), "")
        if self.finish == Finish.REFUSAL:
            code, problem = "refusal", f"the model refused: {self.refusal or 'no reason given'}"
        elif self.truncated or self.finish in (Finish.LENGTH, Finish.PAUSE):
            cause = "raise max_output_tokens" if self.truncated else self.raw_finish
            code, problem = "truncated", f"the reply was cut short ({cause})"
        else:
            try:
                return parse_typed(text, kind)
            except (ValueError, RecursionError) as error:
                name = getattr(kind, "__name__", kind)
                code, problem = "mismatch", f"the answer does not match {name}: {error}"
        raise InvalidOutputError(problem, raw=text, code=code, request_id=self.request_id)

    def _texts(self, refusal: bool) -> list[str]:
        texts = []
        for item in self.output:
            if isinstance(item, Message) and item.refusal == refusal:
                texts.append(item.content if type(item.content) is str else item.text)
        return texts
