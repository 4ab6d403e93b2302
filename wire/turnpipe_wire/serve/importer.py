"""Collects what a parser reads from a request, and accounts for all that it has no name for.

Two things are asked of each such field. Is it essential, so that the answer could change without
it? And is it guarded, because it may act on the account whose key sends it? A field that no rule
names is both.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

from msgspec import Struct

from turnpipe_wire.decode.decoder import Raw, member
from turnpipe_wire.values.imported import Imported, Spelling
from turnpipe_wire.values.items import Content, Message, Opaque, Part, Reasoning
from turnpipe_wire.values.request import LLMRequest
from turnpipe_wire.values.tools import NativeTool

from .fields import each, filled, need, refuse_rest, unsupported

# This takes a part's type and its other fields. It returns None for a type that it does not know.
ReadPart: TypeAlias = Callable[[str, Raw], Part | None]

SEAL_PREFIX = "turnpipe1."
# These fields point into an account, wherever in a provider's own tool or item they stand.
_REFERENCES = {
    "file_id": "file_id",
    "file_ids": "file_id",
    "container": "container",
    "container_id": "container",
}


class FieldRules(Struct, frozen=True, kw_only=True):
    """An API's known fields that `LLMRequest` has no name for. A dot stands for nesting."""

    # These are neither essential nor guarded, and nor is a field at one of its `defaults`.
    harmless: Collection[str] = ()
    defaults: Mapping[str, Sequence[Any]] = {}
    # These are only essential.
    tuning: Collection[str] = ()
    # These are only guarded.
    account: Collection[str] = ()


class Seal(Struct):
    """Opaque state that a renderer gave to the client, at the place where it came back."""

    text: str


class Importer:
    """`guarded` names what a gateway must not pass on unasked, and `hosted_work` the provider's
    own items in the history."""

    def __init__(self, api: str, rules: FieldRules) -> None:
        self.api = api
        self.items: list[Any] = []
        self.options: dict[str, Any] = {}
        self.stream = self.has_seals = False
        self.with_usage = True
        self.needs_translation = False  # Something in it would mean more or less on another API.
        self.guarded: dict[str, None] = {}
        self.hosted_work: dict[str, None] = {}
        self._rules = rules
        self._fields: Raw = {}
        self._spellings: list[Spelling] = []
        self._essential: dict[str, None] = {}

    def request(self) -> LLMRequest:
        options = {name: value for name, value in self.options.items() if value is not None}
        if self._fields or self._spellings or self._essential or self.needs_translation:
            spellings, essential = tuple(self._spellings), tuple(self._essential)
            options["imported"] = Imported(self.api, self._fields, spellings, essential)
        return LLMRequest(tuple(self.items), **options)

    def note(self, raw: Raw, parent: str = "") -> Raw:
        """Apply the rules to the fields that are left in *raw*, and return those that are set."""
        rules, rest = self._rules, raw and filled(raw)
        for key, value in rest.items():
            name = f"{parent}.{key}" if parent else key
            if name in rules.harmless or value in rules.defaults.get(name, ()):
                continue
            if name not in rules.account:
                self._essential[name] = None
            if name not in rules.tuning:
                self.guarded[name] = None
        return rest

    def keep(self, raw: Raw, parent: str = "") -> None:
        """Keep what is left of the body, or of its field *parent*, to send it again."""
        if rest := self.note(raw, parent):
            (self._fields.setdefault(parent, {}) if parent else self._fields).update(rest)

    def spell(self, fields: Raw, **options: Any) -> None:
        """Set options that say less than the *fields* which they were read from."""
        self.options.update(options)
        self._spellings.append(Spelling(options, fields))

    def spell_for(
        self, api: str, fields: Raw, essential: str | None = None, **options: Any
    ) -> None:
        """Note how another API says some *options*, or an *essential* field."""
        self._spellings.append(Spelling(options, fields, api, essential))

    def state(self, data: Raw, bound_to: str | None = None) -> Opaque:
        """Nothing says which server issued imported state, so its origin is the whole API."""
        return Opaque(self.api, data, bound_to)

    def rest_as_state(self, raw: Raw, parent: str) -> Opaque | None:
        return self.state(rest) if raw and (rest := self.note(raw, parent)) else None

    def add_seal(self, text: str | None) -> bool:
        """Add *text* if it is state that a renderer sealed, and return whether it was."""
        if not (text and text.startswith(SEAL_PREFIX)):
            return False
        self.items.append(Seal(text))
        self.has_seals = True
        return True

    def add_reasoning(self, text: str, data: Raw | None) -> None:
        self.items.append(Reasoning(text, self.state(data) if data else None))

    def native_tool(self, definition: Raw) -> NativeTool:
        tool = NativeTool(self.api, definition)
        self.guarded[definition["type"]] = self._essential[definition["type"]] = None
        self.guard_references(definition)
        return tool

    def note_provider_item(self, raw: Raw, tool: str) -> None:
        """Account for an item of the provider's own, which is the work of *tool*."""
        self.hosted_work[tool] = self._essential[raw["type"]] = None
        self.guard_references(raw)

    def note_cache_mark(self, raw: Raw) -> None:
        """Where the marks go is the encoder's choice, so only their longest lifetime is kept."""
        if (mark := raw.pop("cache_control", None)) and self.options.get("cache") != "1h":
            self.options["cache"] = "1h" if member(mark, "ttl") == "1h" else "5m"

    def content(self, given: str | list[Any], read_part: ReadPart) -> Content:
        """Read a string or a list of parts, where there is no place to keep what is unknown."""
        return given if type(given) is str else self._parts(given, read_part, None)

    def prompt(self, role: Any, given: str | list[Any], read_part: ReadPart, rest: Raw) -> Message:
        """Read a message that is not the model's. *rest* is what `note` left of its fields.

        The unknown parts, and the unknown fields of known ones, are kept by their position.
        """
        if type(given) is str:
            return Message(role, given, (), False, self.state(rest) if rest else None)
        unknown: list[list[Any]] = []
        content = self._parts(given, read_part, unknown)
        state = rest | {"content": unknown} if unknown else rest
        return Message(role, content, opaque=self.state(state) if state else None)

    def _parts(self, given: Any, read_part: ReadPart, unknown: list[list[Any]] | None) -> Content:
        parts: list[Part] = []

        def read(raw: Raw) -> None:
            kind = need(raw, "type", str)
            part = read_part(kind, raw)
            if raw:
                self.note_cache_mark(raw)
            if part is None:
                if unknown is None:
                    raise unsupported(kind)
                self.note({kind: raw}, "content")
                self.guard_references(raw)
                unknown.append([len(parts), {"type": kind, **raw}])
                return
            if raw and unknown is None:
                raw.pop("prompt_cache_breakpoint", None)
                refuse_rest(raw)
            elif unknown is not None and (rest := raw and self.note(raw, "content")):
                unknown.append([len(parts), rest])
            if not isinstance(part, str) and part.file_id:
                self.guarded["file_id"] = self._essential["file_id"] = None
            parts.append(part)

        each(given, "content", read)
        self.needs_translation |= len(parts) > 1 and list(map(type, parts)).count(str) > 1
        is_one_text = len(parts) == 1 and type(parts[0]) is str and not unknown
        return parts[0] if is_one_text else tuple(parts)  # type: ignore[return-value]

    def guard_references(self, node: Any) -> None:
        """Guard whatever in *node* points into an account."""
        if type(node) is list:
            for entry in node:
                self.guard_references(entry)
        elif type(node) is dict:
            for key, value in node.items():
                if key in _REFERENCES and value and type(value) is not dict:
                    self.guarded[_REFERENCES[key]] = None
                elif key not in ("parameters", "input_schema"):
                    self.guard_references(value)
