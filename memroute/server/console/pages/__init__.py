"""The routes of the console, one module for each part of its menu."""
