"""The tool loop, which runs a model's calls until it answers."""
