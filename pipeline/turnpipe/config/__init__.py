"""An LLM's options: from code or a file, checked, and turned into what it is built from."""
