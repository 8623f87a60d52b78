"""Moves data in and out: imports, exports, backups and the move to a cluster."""
