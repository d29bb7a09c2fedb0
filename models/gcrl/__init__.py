"""Generative causal representation learning (Shirahmad Gale Bagi et al., 2023)."""
