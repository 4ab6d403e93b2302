"""One module for each client, so that a process imports only the one that it measures.

Each has `Client(api, base_url)`, with `stream(on_delta)`, and `call(long)`, which gives the text.
Requests are built once, in the client's own types, outside the measurement.
"""
