"""`Client`: the methods of `Memory`, on a remote server. It imports none of the engine."""
