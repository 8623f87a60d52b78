"""A chat page for a web site, and the WebSocket behind it."""

from memroute.adapters.webchat.adapter import WebChat, visitor_token

__all__ = ["WebChat", "visitor_token"]
