"""STGAT, and the baselines that are built on it."""
