"""An artifact store in a folder."""

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from turnpipe_stages.output.store_artifacts import ArtifactStore, artifact_refs
from turnpipe_wire.errors import ConfigError, RequestError
from turnpipe_wire.values.media import ArtifactRef
from turnpipe_wire.values.request import LLMRequest

from .atomic_write import write_atomically

_DIGEST = "[0-9a-f]{64}"


class FileArtifactStore:
    """An `ArtifactStore` in a folder, which any number of processes can share."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()

    def path(self, ref: ArtifactRef) -> Path:
        """Return the file that holds an artifact's bytes."""
        if not re.fullmatch(_DIGEST, ref.digest):
            raise RequestError("an artifact's digest is 64 lower-case hex digits")
        return self.folder / ref.digest

    async def save(self, data: bytes, media_type: str) -> ArtifactRef:
        """Write the bytes durably, and return their reference."""
        return await anyio.to_thread.run_sync(self._save, data, media_type)

    async def load(self, ref: ArtifactRef) -> bytes:
        """Return an artifact's bytes, or raise OSError if they are gone."""
        return await anyio.to_thread.run_sync(self.path(ref).read_bytes)

    async def collect(
        self, keep: Iterable[LLMRequest | ArtifactRef], *, older_than: float = 24 * 3600
    ) -> int:
        """Delete what nothing in *keep* refers to, and return how many files that was.

        Saves of the last *older_than* seconds stay, as their conversations may not be stored yet.
        """
        refs = [[kept] if isinstance(kept, ArtifactRef) else artifact_refs(kept) for kept in keep]
        digests = {ref.digest for group in refs for ref in group}
        return await anyio.to_thread.run_sync(self._collect, digests, time.time() - older_than)

    def _save(self, data: bytes, media_type: str) -> ArtifactRef:
        """Always writes, which also mends a damaged copy and makes an old one recent."""
        ref = ArtifactRef.of(data, media_type)
        write_atomically(self.path(ref), data)
        return ref

    def _collect(self, digests: set[str], cutoff: float) -> int:
        deleted = 0
        for path in self.folder.glob("*"):
            if path.name not in digests and re.fullmatch(rf"{_DIGEST}(\.\w+\.tmp)?", path.name):
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < cutoff:
                        path.unlink()
                        deleted += 1
        return deleted


def store_for(artifacts: object, table: str) -> ArtifactStore | None:
    if artifacts is None or isinstance(artifacts, ArtifactStore):
        return artifacts
    if isinstance(artifacts, str | os.PathLike):
        return FileArtifactStore(artifacts)
    raise ConfigError(f"{table}.artifacts is a folder or an ArtifactStore")
