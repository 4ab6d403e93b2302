"""The immutable values that users hold: requests, items, tools, events and responses."""
