"""The search of one model: which settings to try, for how long, and which to keep."""
