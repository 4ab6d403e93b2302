"""The steps from a reply's bytes to events that all APIs share. None of them does I/O."""
