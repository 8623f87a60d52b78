"""Answers "what did I miss?", "what is unanswered?", "who promised what?" and "who knows about this?".

Nothing here is stored. Titles, states and counts are worked out for each call from the messages that its audience may
see, so a hidden message decides none of them.
"""
