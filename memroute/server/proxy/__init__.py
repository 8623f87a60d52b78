"""An OpenAI-compatible endpoint that adds memory to a chat and records it."""
