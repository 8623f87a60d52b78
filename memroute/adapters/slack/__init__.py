"""Slack, on Bolt."""

from memroute.adapters.slack.adapter import SlackAdapter
from memroute.adapters.slack.middleware import BoltMemory

__all__ = ["BoltMemory", "SlackAdapter"]
