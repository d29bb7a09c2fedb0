name: ood
data:
  source: crowds
  observe: 8
  predict: 12
  best_of: 20
  alpha:
    train:
    - 1.0
    - 2.0
    - 4.0
    - 8.0
    test:
    - 64.0
  holdout: market
  scenes: 8
  max_agents: 8
  seed: 0
models:
  gcrl:
    steps: 3
    epochs: null
    batch: 32
    lr: 0.006
    weight_decay: 0.02
    hidden: 8
    k: 2
    mirror: true
    zoom: 2.0
    jitter: 0.3
    preset: default
    z_dim: 2
    s_dim: 2
    components: 5
    objective: decoupled
    draws: 1
    beta: 0.01
    trials: 0
  erm-screened:
    steps: 3
    epochs: null
    batch: 32
    lr: 0.006
    weight_decay: 0.02
    hidden: 8
    k: 2
    mirror: true
    zoom: 2.0
    jitter: 0.3
    channels: screened
    trials: 0
  constant-velocity:
    trials: 0
baselines: []
seeds: 1
