"""Random stacks of stages, against servers that fail at random."""

import itertools
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import anyio
from anyio.from_thread import start_blocking_portal
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

import turnpipe as tp
from support import APIS, eventually, plain, text_of
from turnpipe.testing import Reply, ScriptedServer


@dataclass
class Answer:
    attempt: int


async def careless(request, send):
    async for event in send(request):
        yield event


STAGES = {
    "retry": lambda backup: tp.Retry(initial_wait=0.001),
    "retry with restart": lambda backup: tp.Retry(initial_wait=0.001, restart=True),
    "fallback": tp.Fallback,
    "fallback with restart": lambda backup: tp.Fallback(backup, restart=True),
    "hedge": lambda backup: tp.Hedge(0.005),
    "hedge to backup": lambda backup: tp.Hedge(0.002, backup),
    "limit": lambda backup: tp.Limit(2),
    "validate": lambda backup: tp.Validate(Answer),
    "validate with restart": lambda backup: tp.Validate(Answer, restart=True),
    "split": lambda backup: tp.SplitThinking(),
    "partial": lambda backup: tp.PartialValues(),
    "careless": lambda backup: careless,
}
FATES = [
    "text",
    "call",
    "slow",
    "invalid",
    "cut",
    "cut early",
    "reset",
    "stall",
    "503",
    "429",
    "400",
]


class Stacks(RuleBasedStateMachine):
    @initialize(
        names=st.lists(st.sampled_from(sorted(STAGES)), max_size=4),
        apis=st.tuples(st.sampled_from(APIS), st.sampled_from(APIS)),
        backend=st.sampled_from(["asyncio", "trio"]),
    )
    def start(self, names, apis, backend):
        self.fates, self.whole, self.numbers = [], {}, itertools.count()
        self.server = self.stack.enter_context(ScriptedServer(self.answer))
        self.portal = self.stack.enter_context(start_blocking_portal(backend))
        options = {"base_url": self.server.base_url, "idle_timeout": 0.05}
        self.backup = tp.LLM(api=apis[1], stages=[careless], **options)
        self.llm = tp.LLM(
            api=apis[0], stages=[STAGES[name](self.backup) for name in names], **options
        )

    def __init__(self):
        super().__init__()
        self.stack = ExitStack()

    def answer(self, request):
        fate, number = self.fates.pop(0) if self.fates else "text", next(self.numbers)
        if fate.isdigit():
            return tp.ProviderError(fate, status=int(fate), retry_after=0.001)
        text = f'{{"attempt": {number}}}' if fate != "invalid" else f"attempt {number}"
        calls = [] if fate in ("text", "invalid") else [tp.ToolCall("c", "f", {"n": number})]
        faults = {
            "cut": {"cut_after": 99},
            "cut early": {"cut_after": 0},
            "reset": {"cut_after": 1, "reset": True},
            "stall": {"stall": 0.1, "stall_after": 1, "cut_after": 2},
        }
        if fate not in faults:
            self.whole[text] = calls
        return Reply(text, calls=calls, **faults.get(fate, {"stall": 0.01 * (fate == "slow")}))

    @rule(fates=st.lists(st.sampled_from(FATES), max_size=4))
    def plan(self, fates):
        self.fates += fates

    @rule(fates=st.lists(st.sampled_from(FATES), max_size=3), callers=st.integers(1, 3))
    def stream(self, fates, callers):
        async def together():
            async with anyio.create_task_group() as group:
                for _ in range(callers):
                    group.start_soon(self.check_stream)

        self.fates += fates
        self.portal.call(together)

    @rule()
    def invoke(self):
        with suppress(tp.ProviderError):
            response = self.portal.call(self.llm.invoke, "Hi")
            assert plain(response.tool_calls) == self.whole[response.text]

    @rule(seconds=st.sampled_from([0, 0.001, 0.004, 0.02]), stop_at_first=st.booleans())
    def abandon(self, seconds, stop_at_first):
        async def leave():
            with suppress(tp.ProviderError), anyio.move_on_after(seconds):
                async with self.llm.stream("Hi") as events:
                    async for _ in events:
                        if stop_at_first:
                            break

        self.portal.call(leave)

    async def check_stream(self):
        shown, final = [], []
        try:
            async with self.llm.stream("Hi") as events:
                async for event in events:
                    shown = [] if isinstance(event, tp.Restart) else [*shown, event]
                    if isinstance(event, tp.ToolCall | tp.Done):
                        final.append(event)
        except tp.ProviderError:
            assert final == [] and text_of(shown).count("attempt") <= 1
        else:
            *calls, done = final
            assert done is shown[-1] and text_of(shown) == done.response.text
            assert plain(calls) == self.whole[done.response.text]

    def teardown(self):
        with self.stack:
            if hasattr(self, "llm"):
                self.portal.call(self.llm.aclose)
                self.portal.call(self.backup.aclose)
                self.portal.call(eventually, lambda: self.server.open_connections == 0)


TestStacks = Stacks.TestCase
TestStacks.settings = settings(
    stateful_step_count=8, max_examples=min(settings().max_examples, 600)
)
