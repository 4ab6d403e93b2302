"""The steps from an `LLMRequest` to an `HttpRequest` that all APIs share."""
