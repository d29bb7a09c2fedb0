# The α shift on real pedestrians: train on hotel, univ, zara1 and zara2, and test on eth.
name: eth_ucy
data:
  source: eth-ucy
  replay: false  # the published protocol uses no earlier tracks
  holdout: eth
  alpha:
    train: [1, 2, 4, 8]
    test: [1, 2, 4, 8, 16, 32, 64]
models:
  gcrl: {}
  grin:
    steps: 2000  # a step of GRIN costs four times as much as one of the others
baselines: [erm, erm-screened, blind, constant-velocity]
training:
  steps: 2500
search:
  trials: 20
seeds: 3
