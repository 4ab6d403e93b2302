"""The one entry through which every schema goes out, adapted to its server.

    as given ── normalized ──┬── strict form, if it is asked for and there is one
                             └── else as it is, with a tool's root made plain

A schema that needs no change keeps its bytes. Results are cached, so must not be changed.
"""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from turnpipe_wire.errors import RequestError
from turnpipe_wire.jsonio import encode

from .dialect import Dialect, StrictMode
from .hints import Schema
from .normalize import normalized
from .root import with_plain_root
from .strict import NotStrictError, strict_form


def adapted(
    schema: Schema, dialect: Dialect, mode: StrictMode | None, tool: str | None = None
) -> tuple[Schema, bool]:
    """Return the schema of *tool*, or else of the output, and whether it is strict."""
    what = f"tool {tool!r}" if tool else "the schema"
    try:
        return _adapted(encode(schema), dialect, mode, tool is not None)
    except NotStrictError as reason:
        raise RequestError(f"this API cannot enforce {what}: {reason}") from None
    except (RecursionError, msgspec.DecodeError):
        raise RequestError(f"{what} is nested too deeply") from None


@lru_cache(maxsize=2048)
def _adapted(
    schema_json: bytes, dialect: Dialect, mode: StrictMode | None, is_tool: bool
) -> tuple[Schema, bool]:
    given = msgspec.json.decode(schema_json)
    schema = normalized(given, replace(dialect, may_make_grammars=False), is_tool)
    if mode:
        try:
            return strict_form(schema, mode, dialect.enforces), True
        except NotStrictError:
            if not mode.is_optional:
                raise
    if is_tool:
        return with_plain_root(schema, dialect), False
    return normalized(given, dialect, is_tool) if dialect.may_make_grammars else schema, False
