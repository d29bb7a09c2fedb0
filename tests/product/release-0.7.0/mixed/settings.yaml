name: mixed
data:
  source: files
  observe: 4
  predict: 3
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
  box: null
  dayfirst: null
  untracked: null
  join: null
  train:
    plaza:
      columns: {}
      where: {}
      rate: null
      unit: null
      scale: null
      box: null
      dayfirst: null
      untracked: null
      join: null
      path:
      - /tmp/st/fix/plaza.csv
  test:
    campus:
      columns: {}
      where: {}
      rate: null
      unit: null
      scale: null
      box: null
      dayfirst: null
      untracked: null
      join: null
      path:
      - /tmp/st/fix/campus.csv
  path: []
  by: null
  features: []
  step: null
  min_agents: 1
  stride: 1
  validation: 0.15
  gap: null
  anchored: false
models:
  erm:
    steps: 10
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
baselines: []
seeds: 1
