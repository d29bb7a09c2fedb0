"""Runs an experiment's jobs, in this process or on Ray."""
