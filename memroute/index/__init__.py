"""Keyword, entity or vector to block. The index follows the store's change feed and can always be rebuilt."""

from memroute.index.engine import Hit
from memroute.index.replica import Index, View

__all__ = ["Hit", "Index", "View"]
