"""Charts of results, and pictures of tracks, forecasts and latents, drawn with matplotlib."""
