"""Slack, on Bolt."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memroute.adapters.slack.adapter import SlackAdapter
    from memroute.adapters.slack.middleware import BoltMemory

__all__ = ["BoltMemory", "SlackAdapter"]

_HOMES = {"BoltMemory": "middleware", "SlackAdapter": "adapter"}


def __getattr__(name: str) -> object:
    """Imports Bolt on first use, since reading an export or printing the manifest does not need it."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
