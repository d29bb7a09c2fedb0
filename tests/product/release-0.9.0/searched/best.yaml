name: search
data:
  source: files
  train:
    plaza:
      path: /project/plaza.csv
  test:
    campus:
      path: /project/campus.csv
  observe: 4
  predict: 3
  best_of: 3
models:
  gcrl:
    z_dim: 4
    s_dim: 2
    components: 2
    lr: 0.015015161425610487
baselines:
- constant-velocity
training:
  steps: 20
  hidden: 8
  k: 3
  batch: 8
search:
  trials: 8
seeds: 1
parallel: 1
