"""What the reply loop, its chat commands and the proxy need of a memory."""
