"""Statements, and what is current among them."""
