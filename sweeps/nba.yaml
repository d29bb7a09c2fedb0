# Real basketball plays, split by game: 6.4 s are seen and 1.6 s forecast.
name: nba
data:
  source: nba
models:
  grin:
    k: 100
baselines: [constant-velocity]
training:
  steps: 7000
search:
  trials: 4
seeds: 3
