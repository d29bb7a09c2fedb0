"""Tell when a live stream of tracks has changed, and how. NumPy only, without a model."""
