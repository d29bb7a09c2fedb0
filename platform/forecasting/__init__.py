"""Forecasts for new tracks from a stored model. Nothing here needs Ray."""
