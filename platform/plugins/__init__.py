"""Users' own models: their code, and when it may run."""
