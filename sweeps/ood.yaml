# The α shift on simulated crowds. It needs no data.
name: ood
data:
  source: crowds
  holdout: market
  alpha:
    train: [1, 2, 4, 8]
    test: [1, 2, 4, 8, 16, 32, 64]
models:
  gcrl:
    z_dim: {low: 4, high: 32, log: true}
    s_dim: {low: 4, high: 32, log: true}
    k: [10, 20, 30]
    components: {low: 2, high: 8}
  grin:
    za_dim: {low: 4, high: 32, log: true}
    zg_dim: {low: 2, high: 16, log: true}
    k: [10, 20, 30]
    batch: 24
search:
  trials: 8
seeds: 3
