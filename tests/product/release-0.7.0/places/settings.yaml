name: places
data:
  source: eth-ucy
  observe: 4
  predict: 3
  best_of: 3
  validate_on: 6000
  collision: null
  alpha: null
  cue: null
  holdout:
  - eth
  - hotel
  min_agents: 2
models:
  erm:
    steps: 10
    epochs: null
    batch: 32
    lr:
    - 0.003
    - 0.01
    weight_decay: 0.02
    risk: erm
    penalty: null
    hidden: 8
    k: 3
    guess: 0.1
    mirror: true
    zoom: 2.0
    jitter: 0.3
    channels: all
    trials: 1
baselines: []
search:
  early_stopping: true
  seed: 0
seeds: 1
