"""Shrinks old blocks to key points and moves their originals to the cold store."""
