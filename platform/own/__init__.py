"""A user's own model: its code, and when that may run."""
