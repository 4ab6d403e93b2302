"""Posting JSON to one endpoint and reading the reply, against a deadline."""
