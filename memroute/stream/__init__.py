"""The event stream on Redis. On one machine, `store.stream` is the stream."""
