# All five leave-one-out splits of ETH-UCY under the α shift, and their mean.
name: eth_ucy_splits
data:
  source: eth-ucy
  replay: false  # the published protocol uses no earlier tracks
  holdout: [eth, hotel, univ, zara1, zara2]
  alpha:
    train: [1, 2, 4, 8]
    test: [8, 64]
models:
  gcrl: {}
baselines: [erm, constant-velocity]
training:
  steps: 5000
search:
  trials: 0  # each split would have a search of its own
seeds: 3
