"""What a server demands of a JSON Schema."""

from msgspec import Struct


class Dialect(Struct, frozen=True, kw_only=True):
    """A server's rules for every schema, strict or not. The defaults ask for little."""

    # Whether `true` and `false` may stand for subschemas, and whether the model sees `$defs`.
    boolean_schemas: bool = False
    references: bool = True
    arrays_need_items: bool = False
    python_patterns: bool = False
    # The server turns each schema into a grammar, within the limits in grammar.py.
    makes_grammars: bool = False
    # The server is not known, and may be one that does so with an output schema.
    may_make_grammars: bool = False
    # A tool's root must have `properties`, and may have to do without `anyOf` and its like.
    root_needs_properties: bool = False
    root_combinators: bool = True

    # The keywords that this server enforces in a strict schema, beside those of its API.
    enforces: frozenset[str] = frozenset()
    # The most that one request's strict schemas may hold.
    max_strict_tools: int | None = None
    max_strict_optionals: int | None = None
    max_strict_unions: int | None = None


class StrictMode(Struct, frozen=True, kw_only=True):
    """An API's rules for a schema that is to be enforced."""

    keywords: frozenset[str]
    formats: frozenset[str]
    optional_properties: bool
    recursion: bool
    # The highest `minItems` that it takes, if that is not among `keywords`.
    max_min_items: int = -1
    enum_beside_types: bool = True
    # Whether a schema that has no strict form can still be sent, unenforced.
    is_optional: bool = True


COMMON_FORMATS = frozenset(
    {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
)
