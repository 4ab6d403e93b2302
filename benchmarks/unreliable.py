"""A server process that fails at random: CUT_SHARE STALL_SHARE STALL_SECONDS PACE.

Each answer repeats its prompt, so that a client can tell it from any other.
"""

import random
import sys

import turnpipe as tp
from turnpipe.testing import Reply, ScriptedServer


def answer_to(prompt):
    return f"You said {prompt} and that is all."


def main(failing, stalling, stall, pace):
    rng = random.Random(1)

    def script(request):
        server.requests.clear()
        content = request.body.get("input", request.body.get("messages"))[0]["content"]
        text = answer_to(content if isinstance(content, str) else content[0]["text"])
        luck, at = rng.random(), rng.choice([0, 3])  # Before any output, or in the middle.
        if luck < failing / 3:
            return tp.ProviderError("overloaded", status=503)
        if luck < failing:
            return Reply(text, pace=pace, cut_after=at, reset=rng.random() < 0.5)
        return Reply(text, pace=pace, stall=stall * (luck < failing + stalling), stall_after=at)

    with ScriptedServer(script) as server:
        print(server.base_url, flush=True)
        for _ in sys.stdin:
            print(server.open_connections, flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
