"""The forecast that needs no training."""
