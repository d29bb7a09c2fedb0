# GCRL's plot of the style shift, with its baselines. Nothing is searched.
# Each training gets the steps that take about a minute on one core.
name: style_baselines
data:
  source: orca
  train: [radius=0.1, radius=0.3, radius=0.5]
  published: true
models:
  gcrl: {steps: 7000, style: 1, s_dim: 2}
  modular: {steps: 20000}
  modular-erm: {steps: 20000, risk: erm}
  erm: {steps: 11000}
baselines: [constant-velocity]
training:
  batch: 96
  jitter: 0  # simulated positions are exact
  guess: 1
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 0
seeds: 3
