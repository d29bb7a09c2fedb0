# Train on one place of ETH-UCY and test on each other: 20 pairs, and their mean.
name: eth_ucy_pairs
data:
  source: eth-ucy
  replay: false  # the published protocol uses no earlier tracks
  pairs: true
  min_agents: 1
models:
  gcrl: {}
baselines: [constant-velocity]
training:
  steps: 2000
search:
  trials: 0  # each split would have a search of its own
  metric: ade@1
seeds: 1
