"""The last release, which the harness puts first on this process's path."""

import os

import turnpipe

from .turnpipe import Client as Client

assert turnpipe.__file__.startswith(os.environ["PYTHONPATH"].split(":")[0]), turnpipe.__file__
