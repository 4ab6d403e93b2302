"""HTTP with one origin, against a deadline and with no secret in any error. It knows no LLM API."""
