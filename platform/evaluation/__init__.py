"""Metrics, and probes of what a model relies on."""
