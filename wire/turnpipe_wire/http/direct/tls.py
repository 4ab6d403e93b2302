"""A TLS session as bytes in and bytes out. The `ssl` module does all of the verifying.

asyncio's own layer holds 256 KiB for each connection, and ends each read by raising an exception.
"""

import ssl
from collections.abc import Callable

_RECORD = 16 * 1024  # The largest TLS record. Reading this much empties OpenSSL's buffer.


class TlsSession:
    """*outer* is the session with an https proxy, if this one runs inside its tunnel."""

    def __init__(self, context: ssl.SSLContext, host: str, outer: "TlsSession | None") -> None:
        self._outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._ssl = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self.established = False

    def encrypt(self, data: bytes | memoryview) -> bytes:
        """Encrypt a record at a time, since a BIO never gives back memory that it has taken."""
        records, rest = [], memoryview(data)
        while rest:
            rest = rest[self._ssl.write(rest[:_RECORD]) :]
            records.append(self._outgoing.read())
        return self._outer.encrypt(b"".join(records)) if self._outer else b"".join(records)

    def decrypt(self, data: bytes | memoryview, deliver: Callable[[bytes], object]) -> bytes:
        """Returns what must be sent in answer. Raises SSLZeroReturnError at the session's end."""
        outer, incoming = self._outer, self._incoming
        if outer is None:
            incoming.write(data)
            return self._read(deliver)
        try:
            answer = outer.decrypt(data, incoming.write)
        finally:  # The end of a reply may come together with the end of the tunnel.
            own = self._read(deliver)
        return answer + outer.encrypt(own)

    def _read(self, deliver: Callable[[bytes], object]) -> bytes:
        try:
            if not self.established:
                self._ssl.do_handshake()
                self.established = True
            while self._incoming.pending:
                if not (plain := self._ssl.read(_RECORD)):
                    raise ssl.SSLZeroReturnError
                deliver(plain)
        except ssl.SSLWantReadError:
            pass
        return self._outgoing.read()
