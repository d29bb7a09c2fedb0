"""Errors, files, devices and logging, which every other package may use."""
