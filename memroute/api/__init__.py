"""The public operations, by subject."""
