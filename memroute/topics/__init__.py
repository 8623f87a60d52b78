"""Conversations within a channel, and the blocks that they are stored in."""
