name: resampled
data:
  source: files
  observe: 4
  predict: 4
  best_of: 3
  validate_on: 6000
  collision: null
  alpha: null
  cue: null
  columns: {}
  where: {}
  rate: null
  unit: null
  scale: null
  train:
    plaza:
      columns: {}
      where: {}
      rate: null
      unit: null
      scale: null
      path:
      - /project/plaza.csv
    station:
      columns: {}
      where: {}
      rate: null
      unit: null
      scale: null
      path:
      - /project/station.csv
  test:
    campus:
      columns: {}
      where: {}
      rate: null
      unit: null
      scale: null
      path:
      - /project/campus.csv
  path: []
  by: null
  features: []
  step: 0.3
  min_agents: 1
  stride: 1
  validation: 0.15
  gap: null
  anchored: false
models:
  erm:
    steps: 3
    epochs: null
    batch: 32
    lr: 0.006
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
    trials: 0
  constant-velocity:
    trials: 0
baselines: []
seeds: 1
