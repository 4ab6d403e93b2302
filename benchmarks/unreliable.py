"""A server process that fails at random: CUT_SHARE STALL_SHARE STALL_SECONDS PACE.

Each prompt is a number, and its answer repeats it, so that a client can tell it from any other.
For each line on stdin, the server prints its open connections and its bill so far, as JSON.
"""

import json
import random
import sys
from collections import Counter

import turnpipe as tp
from turnpipe.testing import Reply, ScriptedServer


def answer_to(prompt):
    return f"You said {prompt} and that is all."


def may_be_cancelled(prompt):
    """The server cannot know how much of such a reply its client read, so it bills it apart."""
    return int(prompt) % 30 == 0


def add_to_bill(bill, prompt, input_tokens, output_tokens):
    bill["requests"] += 1
    if may_be_cancelled(prompt):
        bill["tokens of cancellable replies"] += input_tokens + output_tokens
    else:
        bill["input tokens"] += input_tokens
        bill["output tokens of whole replies"] += output_tokens


def main(failing, stalling, stall, pace):
    rng, bill = random.Random(1), Counter()

    def script(request):
        server.requests.clear()
        content = request.body.get("input", request.body.get("messages"))[0]["content"]
        prompt = content if isinstance(content, str) else content[0]["text"]
        usage = tp.Usage(rng.randrange(10, 200), rng.randrange(7, 20))
        luck, at = rng.random(), rng.choice([0, 3])  # Before any output, or in the middle.
        if luck < failing / 3:
            add_to_bill(bill, prompt, 0, 0)
            return tp.ProviderError("overloaded", status=503)
        if luck >= failing + stalling:
            add_to_bill(bill, prompt, usage.input_tokens, usage.output_tokens)
            return Reply(answer_to(prompt), usage=usage, pace=pace)
        # Only Messages reports the input at the start of a stream. The others wait for its end.
        add_to_bill(bill, prompt, usage.input_tokens if at and request.api == "messages" else 0, 0)
        cut = {"cut_after": at, "reset": rng.random() < 0.5}
        fault = cut if luck < failing else {"stall": stall, "stall_after": at}
        return Reply(answer_to(prompt), usage=usage, pace=pace, **fault)

    with ScriptedServer(script) as server:
        print(server.base_url, flush=True)
        for _ in sys.stdin:
            print(json.dumps([server.open_connections, bill]), flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
