# Real basketball plays, split by game: 6.4 s are seen and 1.6 s forecast.
# One training takes 18 minutes on a core: start with `shiftlab train nba seeds=1`.
name: nba
data:
  source: nba
  partial: false  # the ball and all players are there throughout
models:
  grin:
    k: 100
baselines: [constant-velocity]
training:
  steps: 7000
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 4
seeds: 3
