"""What can be read from one text alone: terms, names, parts, dates, secrets and embeddings."""
