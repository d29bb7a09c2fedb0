"""The modular forecaster of Liu et al. (CVPR 2022)."""
