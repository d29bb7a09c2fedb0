"""Recorded tracks: resampling, windows, splits in time, and detection of copies."""
