"""Histories in, and event files out."""
