"""Who may see what: the directory of readers and grants, and the rule that turns it into scopes."""
