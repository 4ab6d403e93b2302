"""An ASGI app that relays a model's events as SSE, and closes the upstream when its client leaves.

CONFIG=examples/offline.toml uvicorn --factory --app-dir examples relay:create_app
curl -N 'http://127.0.0.1:8000/?q=Hello'
"""

import os
from urllib.parse import parse_qs

import anyio
import msgspec

import turnpipe as tp


def create_app():
    llm = tp.LLM.from_config(os.environ["CONFIG"], stages=[tp.Retry()])

    async def app(scope, receive, send):
        if scope["type"] != "http":
            return
        prompt = parse_qs(scope["query_string"].decode()).get("q", ["Hello"])[0]
        async with anyio.create_task_group() as group:

            async def cancel_on_disconnect():
                while (await receive())["type"] != "http.disconnect":
                    pass
                group.cancel_scope.cancel()

            group.start_soon(cancel_on_disconnect)
            await relay(llm, prompt, send)
            group.cancel_scope.cancel()

    return app


async def relay(llm, prompt, send):
    async def write(event, more=True):
        body = b"data: %b\n\n" % msgspec.json.encode(event)
        await send({"type": "http.response.body", "body": body, "more_body": more})

    headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    try:
        async with llm.stream(prompt) as events:
            async for event in events:
                await write(event, more=not isinstance(event, tp.Done))
    except tp.TurnpipeError as error:  # The client must not take a broken reply for a whole one.
        await write({"type": "error", "message": str(error)}, more=False)
