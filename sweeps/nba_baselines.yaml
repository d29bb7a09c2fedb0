# The NBA columns of GRIN's Table 1, with its baselines. Nothing is searched.
# Each training gets the steps that take about 90 s on one core.
name: nba_baselines
data:
  source: nba
  partial: false  # the ball and all players are there throughout
  validate_on: 500
models:
  grin: {steps: 750, batch: 16, k: 100}
  grin-paper: {steps: 1200, batch: 16, lr: 3e-3}
  nri: {steps: 1900, windows: 1, burn_in: 3}
  dnri: {steps: 1350, history: 5, burn_in: 2}
  fqa: {steps: 2100, history: 5}
  social-gan: {steps: 4500}
baselines: [constant-velocity]
training:
  batch: 8
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 0
seeds: 2
