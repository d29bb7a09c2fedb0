"""Recorded tracks: their steps, windows, splits in time, and copies."""
