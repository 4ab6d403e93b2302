"""A System One that needs no server."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from turnpipe_wire.apis.system_one import (
    Answer,
    ChoiceAnswer,
    ChoiceQuestion,
    NoulAnswer,
    NoulQuestion,
    Question,
    ScoreAnswer,
    encode_questions,
)


class FakeSystemOne:
    """Gives the scripted answer or error for a question's name, and else a noncommittal answer.

    `calls` holds each state with its questions.
    """

    def __init__(self, answers: Mapping[str, Answer | Exception] | None = None) -> None:
        self._answers = dict(answers or {})
        self.calls: list[tuple[Any, dict[str, Question]]] = []

    async def decide(
        self, state: Any, questions: Mapping[str, Question], *, timeout: float | timedelta = 10
    ) -> Mapping[str, Answer]:
        """Record the call, and return an answer for each question."""
        encode_questions("fake", state, questions)  # Refuses what the real one would.
        self.calls.append((state, dict(questions)))
        return {name: self._answer(name, question) for name, question in questions.items()}

    def _answer(self, name: str, question: Question) -> Answer:
        default = _noncommittal(question)
        answer = self._answers.get(name, default)
        if isinstance(answer, Exception):
            raise answer
        if type(answer) is not type(default):
            raise TypeError(f"the question {name!r} needs a {type(default).__name__}")
        return answer


def _noncommittal(question: Question) -> Answer:
    if isinstance(question, NoulQuestion):
        return NoulAnswer(0.5)
    if isinstance(question, ChoiceQuestion):
        share = 1 / len(question.options)
        first = next(iter(question.options))
        return ChoiceAnswer(first, share, dict.fromkeys(question.options, share))
    count = len(question.levels)
    middle = count // 2
    return ScoreAnswer(float(middle), 1 / count, {n: float(n == middle) for n in range(count)})
