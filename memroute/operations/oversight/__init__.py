"""What operators and auditors look at and correct, in the console or otherwise."""
