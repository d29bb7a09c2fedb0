# GCRL's table of the α shift on ETH-UCY, with its baselines. Nothing is searched.
# Each training gets the steps that take about two minutes on one core.
name: robustness
data:
  source: eth-ucy
  replay: false  # the published protocol uses no earlier tracks
  holdout: eth
  alpha:
    train: [1, 2, 4, 8]
    test: [8, 16, 32, 64]
models:
  gcrl: {steps: 10000}
  gcrl-paper: {steps: 2000, batch: 32, lr: 3e-3}
  stgat: {steps: 3600}
  counterfactual: {steps: 1700}
  invariant-1: {steps: 3600}
  invariant-3: {steps: 3600}
  invariant-5: {steps: 3600}
  vrex: {steps: 3600}
  erm: {steps: 16000}
baselines: [constant-velocity]
search:
  trials: 0
seeds: 3
