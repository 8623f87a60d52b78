"""What can be read from one text alone: terms, entities, names, sentences and dates."""
