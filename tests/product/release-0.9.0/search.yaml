data: {source: files, train: plaza.csv, test: campus.csv, observe: 4, predict: 3, best_of: 3}
models:
  gcrl: {z_dim: [2, 4], s_dim: 2, components: 2, lr: {low: 0.0001, high: 0.03, log: true}}
search: {trials: 8}
baselines: [constant-velocity]
training: {steps: 20, hidden: 8, k: 3, batch: 8}
seeds: 1
parallel: 1
