"""Scenes, domains, shifts, simulators and file readers. Nothing here imports torch."""
