name: places
data:
  source: eth-ucy
  holdout: hotel
  observe: 4
  predict: 3
  best_of: 3
models:
  erm:
    lr: 0.003
baselines: []
training:
  steps: 10
  hidden: 8
  k: 3
search:
  trials: 1
seeds: 1
parallel: 1
