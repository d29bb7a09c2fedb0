"""ERM, and the baselines of the papers on GCRL and GRIN, one file each."""
