# The style shift: two agents cross a circle, and the room that they keep differs by domain.
# It tests on the published files. With data.published=false it needs no data.
name: style
data:
  source: orca
  train: [radius=0.1, radius=0.3, radius=0.5]
  published: true
models:
  gcrl:
    style: 1  # S is gathered by training domain
    s_dim: 2
    k: 20
    components: 5
    lr: {low: 3e-3, high: 1.2e-2, log: true}
baselines: [erm, constant-velocity]
training:
  steps: 5000
  batch: 96
  jitter: 0  # simulated positions are exact
  guess: 1
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 8
seeds: 3
