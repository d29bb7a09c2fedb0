"""Sweep files: reading, overriding and checking them. Nothing here imports torch or Ray."""
