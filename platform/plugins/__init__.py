"""Users' own models: storing their code, loading it, and checking its outputs."""
