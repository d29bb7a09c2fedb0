# The charged column of GRIN's Table 1, with its baselines. Nothing is searched.
# Each training gets the steps that take about two minutes on one core.
name: charged_baselines
data:
  source: charged
  scenes: 10000
  validate_on: 500
models:
  grin: {steps: 1300, k: 100}
  grin-paper: {steps: 1900, batch: 16, lr: 3e-3}
  nri: {steps: 2800}
  dnri: {steps: 1300}
  fqa: {steps: 1700}
  social-gan: {steps: 6200}
baselines: [constant-velocity]
training:
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 0
seeds: 2
