# The α shift on simulated crowds. It needs no data, and is kept short for a first run.
name: ood
data:
  source: crowds
  holdout: market
  validate_on: 1000
  alpha:
    train: [1, 2, 4, 8]
    test: [1, 2, 4, 8, 16, 32, 64]
models:
  gcrl:
    z_dim: {low: 4, high: 32, log: true}
    s_dim: {low: 4, high: 32, log: true}
    k: [10, 20, 30]
    components: {low: 2, high: 8}
  grin:  # a step costs several times as much as one of gcrl
    za_dim: {low: 4, high: 32, log: true}
    zg_dim: [2, 4]
    k: [10, 20, 30]
    trials: 4
    batch: 20
    beta: 0.03
    loss: future
    posterior_draws: 1
training:  # for every model, also the baselines
  steps: 1200
  hidden: 64
  lr: 0.012
  zoom: 1.3
  jitter: 0  # simulated positions are exact
  marginal_heads: false  # only joint errors are compared
search:
  trials: 8
seeds: 3
