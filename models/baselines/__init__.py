"""The rivals in the papers of GCRL and GRIN, one file each."""
