"""The operator's console: server-rendered pages over the same operations as the API and the CLI."""

from memroute.server.console.app import create_console

__all__ = ["create_console"]
