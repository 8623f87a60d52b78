"""Memory for chatbots that live on several platforms."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memroute.client import Client
    from memroute.errors import (
        ForbiddenError,
        InvalidInputError,
        MemrouteError,
        NewerDataError,
        NotFoundError,
        StorageError,
        UnreachableError,
    )
    from memroute.memory import Memory
    from memroute.models import Context, Explanation, Item
    from memroute.settings import Settings

__all__ = [
    "Client",
    "Context",
    "Explanation",
    "ForbiddenError",
    "InvalidInputError",
    "Item",
    "Memory",
    "MemrouteError",
    "NewerDataError",
    "NotFoundError",
    "Settings",
    "StorageError",
    "UnreachableError",
]

_HOMES = ("errors", "models", "client", "settings", "memory")  # lightest first


def __getattr__(name: str) -> object:
    """Imports on first use, so that `memroute --help` answers at once."""
    if name in __all__:
        modules = (import_module(f"{__name__}.{home}") for home in _HOMES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
