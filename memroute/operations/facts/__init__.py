"""Facts: changing, reading and telling of them."""
