"""Endpoints in the shapes of OpenAI's and Anthropic's APIs that add memory to a request and record the conversation."""

from memroute.server.proxy.routes import Proxy

__all__ = ["Proxy"]
