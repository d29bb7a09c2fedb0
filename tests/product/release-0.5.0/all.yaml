data: {source: files, train: [plaza.csv, station.csv], test: campus.csv, predict: 4, observe: 4, best_of: 3}
models:
  gcrl: {z_dim: 2, s_dim: 2, components: 2}
  gcrl-paper: {z_dim: 2, s_dim: 2, components: 2, draws: 2}
  grin: {za_dim: 2, zg_dim: 2}
  grin-paper: {za_dim: 2, zg_dim: 2}
  erm: {}
  erm-screened: {}
  blind: {}
  stgat: {noise: 2}
  counterfactual: {noise: 2}
  invariant: {noise: 2}
  vrex: {noise: 2}
  modular: {style_dim: 2}
  nri: {}
  dnri: {}
  fqa: {decisions: 2}
  social-gan: {noise: 2}
  my_model.py:MyModel: {}
baselines: [constant-velocity]
training: {steps: 3, hidden: 8, k: 3}
seeds: 1
parallel: 1
