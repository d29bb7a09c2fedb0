"""Read tables of tracks, in any supported format, into recordings."""
