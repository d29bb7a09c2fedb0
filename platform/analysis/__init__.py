"""Estimates, comparisons and the verdict, computed from a run's stored tables."""
