"""A worker process for the test that kills one: CONFIG BASE_URL LOG."""

import asyncio
import random
import sys
from datetime import timedelta

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import turnpipe as tp
    from turnpipe import temporal


@workflow.defn
class Quick:
    """Notices a lost worker sooner than the default."""

    @workflow.run
    async def run(self, request: tp.LLMRequest) -> tp.RunDone:
        return await temporal.run_tools(request, heartbeat_timeout=timedelta(seconds=8))


@workflow.defn
class Long:
    """Takes many turns, and compacts when it has more than *most_items*."""

    @workflow.run
    async def run(self, most_items: int) -> str:
        async def compact(request):
            if len(request.input) <= most_items:
                return request
            summary = await temporal.call_model(request.add("Sum up."))
            return request.replace(input=summary.text)

        outcome = await temporal.run_tools(
            "Go.", max_turns=400, before_turn=compact, heartbeat_timeout=timedelta(seconds=8)
        )
        return outcome.response.text


@workflow.defn
class Impatient:
    @workflow.run
    async def run(self, request: str) -> tp.RunDone:
        return await temporal.run_tools(request, start_to_close_timeout=timedelta(seconds=3))


@workflow.defn
class OneCall:
    @workflow.run
    async def run(self, requests: list[tp.LLMRequest]) -> list[tp.LLMResponse]:
        options = {
            "heartbeat_timeout": timedelta(seconds=2),
            "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        }
        return [await temporal.call_model(request, **options) for request in requests]


def read(number: int) -> str:
    return random.Random(number).randbytes(6000).hex()


async def main(config, base_url, log):
    async def double(n: int) -> int:
        with open(log, "a") as file:
            print(n, file=file)
        return 2 * n

    async with temporal.connect(config) as client, tp.LLM(base_url=base_url) as llm:
        async with temporal.create_worker(
            client,
            llm,
            [double, read],
            task_queue="shared",
            workflows=[Quick, Long],
            max_concurrent_activities=300,
        ):
            print("ready", flush=True)
            await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
