"""Densities of forecasts, their regions, and the calibration of those. Nothing here needs torch."""
