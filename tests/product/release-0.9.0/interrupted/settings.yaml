name: search
data:
  source: files
  observe: 4
  predict: 3
  best_of: 3
  validate_on: 6000
  collision: null
  partial: true
  replay: true
  alpha: null
  cue: null
  pairs: false
  train_on: null
  columns: {}
  where: {}
  rate: null
  unit: null
  scale: null
  box: null
  dayfirst: null
  untracked: null
  join: null
  kind: null
  kinds: {}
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
      kind: null
      kinds: {}
      path:
      - /project/plaza.csv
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
      kind: null
      kinds: {}
      path:
      - /project/campus.csv
  holdout: []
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
  gcrl:
    steps: 20
    epochs: null
    batch: 8
    lr:
      low: 0.0001
      high: 0.03
      log: true
    weight_decay: 0.02
    risk: erm
    penalty: null
    size_weight: 0.5
    hidden: 8
    k: 3
    guess: 0.5
    marginal_heads: true
    roughness: true
    memory: true
    mixture: true
    hide_kinds: 0.25
    mirror: true
    zoom: 2.0
    jitter: 0.3
    preset: default
    z_dim:
    - 2
    - 4
    s_dim: 2
    components: 2
    objective: decoupled
    draws: 1
    beta: 0.01
    style: 0.0
    trials: 8
  constant-velocity:
    trials: 0
baselines: []
search:
  early_stopping: true
  seed: 0
seeds: 1
