"""GRIN: the Generative Relation and Intention Network (Li et al., NeurIPS 2021)."""
