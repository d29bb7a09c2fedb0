"""Few-shot adaptation to a new domain."""
