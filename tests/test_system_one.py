import json
from datetime import timedelta

import anyio
import httpx
import pytest

import turnpipe as tp
from turnpipe.testing import FakeSystemOne

QUESTIONS = {
    "refund": tp.NoulQuestion("Is a refund due?", yes="Damaged"),
    "team": tp.ChoiceQuestion("Who?", {"shipping": "Deliveries", "other": None}),
    "urgency": tp.ScoreQuestion("How urgent?", ["Low", "Medium", "High"]),
}
ANSWERS = {
    "refund": {"type": "noul", "noul": 0.93},
    "team": {
        "type": "choice",
        "choice": "other",
        "confidence": 0.9,
        "probabilities": {"shipping": 0, "other": 1},
    },
    "urgency": {
        "type": "score",
        "score": 1.5,
        "confidence": 0.4,
        "legend": {},
        "probabilities": {"0": 0.1, "1": 0.3, "2": 0.6},
    },
}


@pytest.fixture
def jev(monkeypatch):
    monkeypatch.setenv("TYPESAFE_API_KEY", "typesafe-key")
    return lambda handler: tp.Jev(transport=httpx.MockTransport(handler))


async def test_questions_and_answers(jev):
    sent = []

    def answer(request):
        sent.append(request)
        return httpx.Response(200, json={"answers": ANSWERS})

    answers = await jev(answer).decide("Broken.", QUESTIONS, timeout=timedelta(seconds=5))
    assert answers == {
        "refund": tp.NoulAnswer(0.93),
        "team": tp.ChoiceAnswer("other", 0.9, {"shipping": 0, "other": 1}),
        "urgency": tp.ScoreAnswer(1.5, 0.4, {0: 0.1, 1: 0.3, 2: 0.6}),
    }
    assert answers["urgency"].level == 2
    assert sent[0].url == "https://api.typesafe.ai/v1/systemone"
    assert sent[0].headers["authorization"] == "Bearer typesafe-key"
    assert json.loads(sent[0].content)["questions"] == {
        "refund": {
            "type": "noul",
            "instructions": "Is a refund due?",
            "criteria": {"true": "Damaged"},
        },
        "team": {
            "type": "choice",
            "instructions": "Who?",
            "criteria": {"shipping": "Deliveries", "other": None},
        },
        "urgency": {
            "type": "score",
            "instructions": "How urgent?",
            "criteria": ["Low", "Medium", "High"],
        },
    }


@pytest.mark.parametrize(
    "wrong",
    [
        {"refund": {}},
        {"refund": {"type": "noul", "noul": 1.5}},
        {"refund": ANSWERS["team"]},
        {"team": ANSWERS["team"] | {"choice": "legal"}},
        {"urgency": ANSWERS["urgency"] | {"score": 7}},
    ],
)
async def test_an_answer_that_does_not_fit_is_an_error(jev, wrong):
    with pytest.raises(tp.ProviderError) as caught:
        await jev(lambda _: httpx.Response(200, json={"answers": ANSWERS | wrong})).decide(
            "x", QUESTIONS
        )
    assert caught.value.status == 200


async def test_errors_are_those_of_any_provider(jev):
    async def stall(request):
        await anyio.sleep(30)

    with pytest.raises(tp.RetryableProviderError, match="timed out"):
        await jev(stall).decide("x", QUESTIONS, timeout=0.01)
    too_long = httpx.Response(400, json={"detail": {"error_type": "max_tokens_exceeded"}})
    with pytest.raises(tp.ContextOverflowError):
        await jev(lambda _: too_long).decide("x", QUESTIONS)


def test_a_missing_key():
    with pytest.raises(tp.ConfigError, match="TYPESAFE_API_KEY"):
        tp.Jev()


async def test_the_fake():
    fake = FakeSystemOne({"refund": tp.NoulAnswer(1.0)})
    answers = await fake.decide("x", QUESTIONS, timeout=1)
    assert (answers["refund"].probability, answers["team"].choice, answers["urgency"].level) == (
        1,
        "shipping",
        1,
    )
    assert fake.calls == [("x", QUESTIONS)]
    with pytest.raises(tp.RequestError):
        await fake.decide("x", {})
