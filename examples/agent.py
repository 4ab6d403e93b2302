"""A terminal coding agent for the current folder. It needs the `mcp` and `prices` extras.

    python agent.py CONFIG.toml [--mcp "COMMAND"] [--session FILE]

Type a task. What you type while it works steers it, and Ctrl-C stops it. `/model NAME` and
`/provider CONFIG.toml` switch in mid-conversation. Ctrl-D leaves, and the next start goes on from
the same place, even from a question that you have not answered, and with the CONFIG.toml that you
name if that is a different one.
"""

import argparse
import asyncio
import os
import re
import shlex
import signal
import sys
import threading
from collections import deque
from contextlib import AsyncExitStack, suppress
from decimal import Decimal
from pathlib import Path

import mcp
import msgspec

import turnpipe as tp
import turnpipe.mcp

INSTRUCTIONS = "You are a coding agent. Work in the current folder with your tools, and be brief."
COMPACT_AT = 0.8  # This is a share of the model's input limit.
LONGEST_OUTPUT = 30_000


def inside_folder(path: str) -> Path:
    if not (found := Path(path).resolve()).is_relative_to(Path.cwd().resolve()):
        raise PermissionError(f"{path} is outside the working folder")
    return found


def read_file(path: str, offset: int = 0) -> str:
    """Read a text file, starting at the character `offset`."""
    return shortened(inside_folder(path).read_text("utf-8")[offset:])


def write_file(path: str, text: str) -> str:
    """Create or replace a file."""
    inside_folder(path).parent.mkdir(parents=True, exist_ok=True)
    inside_folder(path).write_text(text, "utf-8")
    return "Written."


def edit_file(path: str, old: str, new: str) -> str:
    """Replace `old`, which must occur exactly once in the file, with `new`."""
    data = inside_folder(path).read_bytes()
    if (count := data.count(old.encode())) != 1:
        raise ValueError(f"the text occurs {count} times")
    inside_folder(path).write_bytes(data.replace(old.encode(), new.encode()))
    return "Edited."


async def shell(command: str) -> str:
    """Run a shell command, and return its output and exit status."""
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_shell(
        command, **pipes, stderr=asyncio.subprocess.STDOUT, start_new_session=True
    )
    try:
        output, _ = await process.communicate()
    except asyncio.CancelledError:  # Ctrl-C and `tool_timeout` both arrive here.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        raise
    return f"{shortened(output.decode(errors='replace'))}\n[exit status {process.returncode}]"


def shortened(text: str) -> str:
    rest = len(text) - LONGEST_OUTPUT
    return text if rest <= 0 else f"{text[:LONGEST_OUTPUT]}\n[{rest} more characters]"


def show(text: str, end: str = "\n") -> None:
    """Print a model's words. A control character in them could redraw an approval prompt."""
    print(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text), end=end, flush=True)


class Keyboard:
    """Reads lines in a thread, so that the user can type while the agent works."""

    def __init__(self) -> None:
        self.lines: deque[str] = deque()
        self._arrived, self._ended = asyncio.Event(), False
        threading.Thread(target=self._read, args=[asyncio.get_running_loop()], daemon=True).start()

    async def ask(self, prompt: str) -> str:
        show(prompt, end="")
        while not self.lines:
            if self._ended:
                raise EOFError
            self._arrived.clear()
            await self._arrived.wait()
        return self.lines.popleft()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with open(sys.stdin.fileno(), errors="replace", closefd=False) as stdin:
            for line in stdin:
                self.lines.append(line.strip())
                loop.call_soon_threadsafe(self._arrived.set)
        self._ended = True
        loop.call_soon_threadsafe(self._arrived.set)


class Session(msgspec.Struct):
    """Everything that survives a restart."""

    config: str
    command_line_config: str  # `/provider` changes `config`, and leaves this.
    model: str | None = None
    history: tp.LLMRequest = tp.LLMRequest([], instructions=INSTRUCTIONS)
    prompt_tokens: int = 0
    total_tokens: int = 0
    dollars: Decimal = Decimal()
    has_unpriced_calls: bool = False


class Agent:
    def __init__(self, session: Session, file: Path, functions: list[tp.ToolFunction]) -> None:
        self.session, self.file, self.functions = session, file, functions
        self.llm = self.connect(session.config, session.model)
        self.keyboard = Keyboard()
        self.decisions: dict[str, bool] = {}

    def connect(self, config: str, model: str | None) -> tp.LLM:
        llm = tp.LLM.from_config(config, stages=[tp.Retry(restart=True)], on_attempt=self.bill)
        return llm if model is None else llm.with_options(model)

    def bill(self, attempt: tp.Attempt) -> None:
        price, usage = tp.price(attempt), attempt.usage
        self.session.dollars += price or 0
        self.session.has_unpriced_calls |= price is None and usage.reported
        self.session.total_tokens += usage.input_tokens + usage.output_tokens

    def save(self, history: tp.LLMRequest) -> None:
        self.session.history = history
        draft = self.file.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(self.session))
        draft.replace(self.file)

    async def converse(self) -> None:
        while True:
            try:
                if self.session.history.open_calls:
                    await self.work_until_interrupted()
                elif (line := await self.keyboard.ask("> ")).startswith("/"):
                    await self.switch(*line.partition(" ")[::2])
                elif line:
                    self.save(self.session.history.add(line))
                    await self.work_until_interrupted()
            except tp.TurnpipeError as error:
                self.save(self.session.history.close_calls())
                show(f"\n[{type(error).__name__}: {error}]")

    async def switch(self, command: str, name: str) -> None:
        if command not in ("/model", "/provider") or not name:
            return show("The commands are /model NAME and /provider CONFIG.toml.")
        config, model = (self.session.config, name) if command == "/model" else (name, None)
        old, self.llm = self.llm, self.connect(config, model)
        await old.aclose()
        self.session.config, self.session.model = config, model
        self.save(self.session.history)
        return show(f"[now {self.llm.info.model} at {self.llm.info.endpoint}]")

    async def work_until_interrupted(self) -> None:
        """Work until the model answers. Ctrl-C cancels the work, and not the program."""
        loop, task = asyncio.get_running_loop(), asyncio.create_task(self.work())
        loop.add_signal_handler(signal.SIGINT, task.cancel)
        try:
            await task
        except asyncio.CancelledError:
            self.save(self.session.history.close_calls("The user stopped this call."))
            show("\n[stopped]")
        finally:
            loop.remove_signal_handler(signal.SIGINT)
        least = "at least " if self.session.has_unpriced_calls else ""
        show(f"\n[{self.session.total_tokens} tokens, {least}${self.session.dollars:.4f}]")

    async def work(self) -> None:
        has_overflowed = False
        while True:
            try:
                return await self.run()
            except tp.Pause as pause:
                await self.decide(pause.history.open_calls[0])
            except tp.ContextOverflowError:
                if has_overflowed:
                    raise
                self.session.prompt_tokens, has_overflowed = sys.maxsize, True

    async def decide(self, call: tp.Call) -> None:
        typed_before = list(self.keyboard.lines)  # These steer, and must not pass for an answer.
        self.keyboard.lines.clear()
        arguments = msgspec.json.encode(call.arguments).decode()
        answer = await self.keyboard.ask(f"\nAllow {call.name} {arguments}? [y/n] ")
        self.decisions[call.id] = answer.lower() in ("y", "yes")
        self.keyboard.lines.extendleft(reversed(typed_before))

    async def run(self) -> None:
        run = tp.run_tools(
            self.llm,
            self.session.history,
            self.functions,
            max_turns=200,
            tool_stages=[self.approve],
            resume=True,
            before_turn=self.before_turn,
            parallel=["read_file"],
            tool_timeout=600,
        )
        try:
            async with run:
                async for event in run:
                    self.watch(event)
                    if isinstance(event, tp.TurnDone | tp.ToolResult):
                        self.save(run.history)
        finally:
            said = run.partial.text  # After Ctrl-C, the model should know what the user has read.
            self.save(run.history.add(tp.Message("assistant", said)) if said else run.history)

    def watch(self, event: tp.RunEvent) -> None:
        match event:
            case tp.TextDelta(text):
                show(text, end="")
            case tp.Restart():
                show("\n[starting that reply again]")
            case tp.ToolCall(_, name):
                show(f"\n[{name}]")
            case tp.ToolResult(_, content, is_error):
                show(f"[{'failed' if is_error else 'done'}: {str(content)[:200]}]")
            case tp.TurnDone(response) | tp.Done(response):
                usage = response.usage
                self.session.prompt_tokens = usage.input_tokens + usage.output_tokens

    async def approve(self, call: tp.Call, run) -> tp.ToolResult:
        """Only reading is free. A decision is used once, so it can never cover a later call."""
        if call.name != "read_file":
            if call.id not in self.decisions:
                raise tp.Pause
            if not self.decisions.pop(call.id):
                return tp.ToolResult(call.id, "The user denied this call.", is_error=True)
        return await run(call)

    async def before_turn(self, request: tp.LLMRequest) -> tp.LLMRequest:
        if self.session.prompt_tokens > self.llm.catalog.max_input_tokens() * COMPACT_AT:
            request, self.session.prompt_tokens = await self.compacted(request), 0
        lines = self.keyboard.lines
        while lines and not lines[0].startswith("/"):
            request = request.add(*filter(None, [lines.popleft()]))
        return request

    async def compacted(self, request: tp.LLMRequest) -> tp.LLMRequest:
        """Keep a summary and the user's last words. The history goes as text, so it can be cut."""
        show("\n[compacting]")
        notes = "\n".join(map(describe, request.input))
        asked = [i for i in request.input if isinstance(i, tp.Message) and i.role == "user"]
        while True:
            try:
                summary = await self.llm.invoke(f"Sum up the task and the work so far:\n{notes}")
                return request.replace(input=[f"The work so far: {summary.text}", asked[-1]])
            except tp.ContextOverflowError:
                if (quarter := len(notes) // 4) < 50:
                    raise
                notes = f"{notes[:quarter]}\n[…]\n{notes[-quarter:]}"


def describe(item: tp.Item) -> str:
    match item:
        case tp.Message(role):
            return f"{role}: {item.text}"
        case tp.ToolCall(_, name, arguments):
            return f"call: {name}({arguments})"
        case tp.ToolResult(_, content):
            return f"result: {content}"
    return ""


async def main(options: argparse.Namespace) -> None:
    session = Session(options.config, options.config)
    if options.session.exists():
        session = msgspec.json.decode(options.session.read_bytes(), type=Session)
        if options.config != session.command_line_config:
            session.config = session.command_line_config = options.config
            session.model = None
        show(f"[going on from {options.session}, with {session.config}]")
    async with AsyncExitStack() as stack:
        functions: list[tp.ToolFunction] = [read_file, write_file, edit_file, shell]
        if options.mcp:
            program, *arguments = shlex.split(options.mcp)
            server = mcp.StdioServerParameters(command=program, args=arguments)
            client = await stack.enter_async_context(mcp.Client(server))
            functions += await turnpipe.mcp.tools(client, prefix="mcp_")
        agent = Agent(session, options.session, functions)
        with suppress(EOFError):
            await agent.converse()
        await agent.llm.aclose()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("config", help="a TOML file that names the server and the model")
    parser.add_argument("--mcp", help="the command that starts an MCP server")
    parser.add_argument("--session", type=Path, default=Path(".agent-session.json"))
    try:
        asyncio.run(main(parser.parse_args()))
    except KeyboardInterrupt:
        print()
    except tp.ConfigError as error:
        sys.exit(str(error))
