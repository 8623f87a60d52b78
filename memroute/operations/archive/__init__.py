"""Looking after what is stored: compaction, erasure, backup and the move to a cluster."""
