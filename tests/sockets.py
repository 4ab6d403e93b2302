"""A server that hands each connection to a function, for replies below the level of HTTP."""

import contextlib
import re
import socket
import socketserver
import ssl
import struct
import threading

from strategies import frames_of
from turnpipe.testing import Reply

HEAD = b"HTTP/1.1 200 OK\r\n"
CHUNKED = HEAD + b"transfer-encoding: chunked\r\n\r\n"


def answer(text="Hello there", streaming=True):
    return b"".join(frames_of("responses", Reply(text), streaming))


def chunked(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def sized(body, head=HEAD):
    return b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body)


def read_head(sock):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := sock.recv(1)):
            raise EOFError
        head += byte
    return head


def read_request(sock):
    remaining = int(re.search(rb"(?i)content-length: (\d+)", read_head(sock))[1])
    while remaining:
        if not (data := sock.recv(remaining)):
            raise EOFError
        remaining -= len(data)


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


class ManualTls:
    """A server's TLS session whose records the test sends itself."""

    def __init__(self, sock, context):
        self._sock, self._incoming, self._outgoing = sock, ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)

    def read_request(self):
        request = b""
        while not request.endswith(b"}"):
            try:
                request += self._session.read(9999)
            except ssl.SSLWantReadError:
                self._sock.sendall(self._outgoing.read())
                if not self._incoming.write(self._sock.recv(9999)):
                    raise EOFError from None

    def encrypt(self, data):
        self._session.write(data)
        return self._outgoing.read()


class RawServer(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, handle, tls=None):
        super().__init__(("127.0.0.1", 0), None)
        self._handle, self._tls = handle, tls
        self.connections = self.closed = 0
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.base_url = f"{'https' if tls else 'http'}://{self.address}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    def finish_request(self, sock, address):
        self.connections += 1
        with contextlib.suppress(OSError, EOFError), sock:
            with self._tls.wrap_socket(sock, server_side=True) if self._tls else sock as stream:
                self._handle(stream)
        self.closed += 1


def replying(*pieces):
    """A server that sends these bytes after a request, and closes."""

    def handle(sock):
        read_request(sock)
        for piece in pieces:
            sock.sendall(piece)

    return RawServer(handle)
