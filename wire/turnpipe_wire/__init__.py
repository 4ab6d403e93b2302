"""Values, errors, HTTP and a codec for each API. This package is private: import `turnpipe`."""
