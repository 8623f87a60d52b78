"""Takes events in and applies them: once each, and in order within a channel."""
