"""Runs a model on scenes, to score it and to probe what it relies on."""
