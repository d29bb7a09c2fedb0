# Table 2 of GRIN's paper: what each latent's randomness is worth.
# Each model trains for about five minutes on a core.
name: nba_ablations
data:
  source: nba
  partial: false  # the ball and all players are there throughout
models:
  grin: {}
  grin-fixed-zg: {deterministic: zg}
  grin-fixed-za: {deterministic: za}
  grin-fixed-both: {deterministic: both}
baselines: []
training:
  k: 100
  steps: 2000
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 0
seeds: 1
