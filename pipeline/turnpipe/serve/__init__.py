"""Serve any of the three APIs from any model."""

from ..public_names import publish
from .failures import Refused
from .gateway import Gateway
from .rendering import render

__all__ = ["Gateway", "Refused", "render"]


publish(globals(), __all__)
