"""The chain, and one file for each stage. This package is private: import `turnpipe` instead."""
