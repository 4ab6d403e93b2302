"""System One's questions and answers, and their wire form."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from turnpipe_wire.errors import RequestError
from turnpipe_wire.errors.classify import error_in_reply, malformed
from turnpipe_wire.jsonio import count_values, encode
from turnpipe_wire.values.base import Tagged

PATH = "systemone"

_Probability = Annotated[float, Meta(ge=0, le=1)]


class NoulQuestion(Tagged, frozen=True):
    """A question that is answered yes or no. `yes` and `no` describe the two outcomes."""

    instructions: str = ""
    yes: str | None = None
    no: str | None = None

    def __post_init__(self) -> None:
        if not (self.instructions or self.yes or self.no):
            raise RequestError("a NoulQuestion needs instructions or a described outcome")


class ChoiceQuestion(Tagged, frozen=True):
    """A question with one of several answers. `options` maps each to its description, or None."""

    instructions: str
    options: Mapping[str, str | None]

    def __post_init__(self) -> None:
        if not isinstance(self.options, Mapping) or not 1 <= len(self.options) <= 255:
            raise RequestError("a ChoiceQuestion maps 1 to 255 options to their descriptions")
        force_setattr(self, "options", dict(self.options))


class ScoreQuestion(Tagged, frozen=True):
    """A question that is answered on a scale. `levels` describes each level, from 0 up."""

    instructions: str
    levels: Sequence[str]

    def __post_init__(self) -> None:
        if isinstance(self.levels, str) or not 1 <= len(self.levels) <= 10:
            raise RequestError("a ScoreQuestion has a list of 1 to 10 levels")
        force_setattr(self, "levels", tuple(self.levels))


class NoulAnswer(Tagged, frozen=True):
    """The answer to a `NoulQuestion`: the probability of yes."""

    probability: _Probability


class ChoiceAnswer(Tagged, frozen=True):
    """The answer to a `ChoiceQuestion`: the most probable option, and each one's probability."""

    choice: str
    confidence: _Probability
    probabilities: dict[str, _Probability]


class ScoreAnswer(Tagged, frozen=True):
    """The answer to a `ScoreQuestion`. `score` is the probability-weighted mean of the levels."""

    score: float
    confidence: _Probability
    probabilities: dict[int, _Probability]

    @property
    def level(self) -> int:
        """The most probable level."""
        return max(self.probabilities, key=self.probabilities.__getitem__)


Question: TypeAlias = NoulQuestion | ChoiceQuestion | ScoreQuestion
Answer: TypeAlias = NoulAnswer | ChoiceAnswer | ScoreAnswer


class _Reply(Struct):
    answers: dict[str, dict[str, Any]] = {}
    error: Any = None
    detail: Any = None


def encode_questions(model: str, state: Any, questions: Mapping[str, Question]) -> bytes:
    if not questions:
        raise RequestError("ask at least one question")
    wire = {name: _question(question) for name, question in questions.items()}
    return encode({"model": model, "state": state, "questions": wire})


def decode_answers(body: bytes, questions: Mapping[str, Question]) -> dict[str, Answer]:
    count_values(body)
    try:
        reply = msgspec.json.decode(body, type=_Reply)
        if reply.error or reply.detail:
            raise error_in_reply(body)
        return {
            name: _answer(name, q, reply.answers.get(name, {})) for name, q in questions.items()
        }
    except ValueError as error:
        raise malformed(error) from None


def _question(question: Question) -> dict[str, Any]:
    criteria: Any
    if isinstance(question, NoulQuestion):
        outcomes = {"true": question.yes, "false": question.no}
        kind, criteria = "noul", {key: text for key, text in outcomes.items() if text}
    elif isinstance(question, ChoiceQuestion):
        kind, criteria = "choice", question.options
    elif isinstance(question, ScoreQuestion):
        kind, criteria = "score", question.levels
    else:
        raise RequestError(f"{question!r} is not a NoulQuestion, ChoiceQuestion or ScoreQuestion")
    wire = {"type": kind, "instructions": question.instructions, "criteria": criteria}
    return {key: value for key, value in wire.items() if value}


def _answer(name: str, question: Question, wire: dict[str, Any]) -> Answer:
    fields = {key: value for key, value in wire.items() if key != "type"}
    if isinstance(question, NoulQuestion) and wire.get("type") == "noul":
        return msgspec.convert({"probability": wire.get("noul")}, NoulAnswer)
    if isinstance(question, ChoiceQuestion) and wire.get("type") == "choice":
        choice = msgspec.convert(fields, ChoiceAnswer)
        options = question.options.keys()
        if choice.choice in options and choice.probabilities.keys() == options:
            return choice
    if isinstance(question, ScoreQuestion) and wire.get("type") == "score":
        score = msgspec.convert(fields, ScoreAnswer, str_keys=True)
        levels = set(range(len(question.levels)))
        if 0 <= score.score <= max(levels) and score.probabilities.keys() == levels:
            return score
    raise ValueError(f"it has no answer that fits the question {name!r}")
