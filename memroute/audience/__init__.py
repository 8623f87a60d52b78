"""Who may see what: the directory of readers and grants, and the one rule that reads it."""
