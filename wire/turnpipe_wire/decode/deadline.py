"""How long an attempt may still wait for its reply."""

from time import monotonic

# Usage may follow a finish reason, but a server that then hangs must not hold up a whole reply.
WAIT_FOR_USAGE = 3.0
# An event that came on time can be read late, if the event loop was busy. It gets this much more.
_GRACE = 0.25


class Deadline:
    """`at` is when the current wait ends, on the monotonic clock. Progress moves it later."""

    __slots__ = ("_idle_timeout", "_latest", "_overdue", "_timeout", "at")

    def __init__(self, started: float, timeout: float, idle_timeout: float) -> None:
        """*timeout* counts from the attempt's start, and *idle_timeout* from now."""
        self._timeout, self._idle_timeout = timeout, idle_timeout
        self._latest, idle_at = started + timeout, monotonic() + idle_timeout
        self.at = idle_at if idle_at < self._latest else self._latest
        self._overdue = False

    def on_progress(self, awaiting_usage: bool) -> None:
        """Start the wait for the next event. Raise TimeoutError if the attempt's time is up."""
        now, wait = monotonic(), self._idle_timeout
        self.at = now + (WAIT_FOR_USAGE if awaiting_usage and wait > WAIT_FOR_USAGE else wait)
        self._overdue = False
        if self.at > self._latest:
            self.at = self._latest
            if now > self._latest:
                raise TimeoutError

    def on_no_progress(self) -> None:
        """Bytes came that hold no event, such as a ping. Raise TimeoutError if the wait is over."""
        if (now := monotonic()) > self.at:
            if self._overdue or now > self._latest:
                raise TimeoutError
            self.at, self._overdue = min(now + _GRACE, self._latest), True

    def describe(self) -> str:
        """Name the limit that ends the current wait."""
        if self.at >= self._latest:
            return f"not finished in {self._timeout:g} s (timeout)"
        return f"no event in {self._idle_timeout:g} s (idle_timeout)"
