"""The headers that servers give a meaning to."""

# The values of all other headers that a user sets are secrets.
PUBLIC = frozenset(
    {
        *("accept", "accept-encoding", "content-type", "host", "user-agent"),
        *("anthropic-beta", "anthropic-version", "openai-beta"),
        *("http-referer", "x-title", "x-amz-date"),
    }
)
# Servers read a key from these.
KEY_HEADERS = frozenset({"authorization", "api-key", "x-api-key", "x-goog-api-key"})
# Their values are lists with commas, so two of them merge.
LISTS = frozenset({"anthropic-beta", "openai-beta"})

REQUEST_ID = (
    b"x-request-id",
    b"request-id",
    b"apim-request-id",
    b"x-ms-request-id",
    b"x-amzn-requestid",
    b"x-typesafe-request-id",
)
SHOULD_RETRY = b"x-should-retry"
# Each with the number of its units in a second.
RETRY_DELAY = {b"retry-after-ms": 1000, b"x-ms-retry-after-ms": 1000, b"retry-after": 1}
