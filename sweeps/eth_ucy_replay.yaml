# The five leave-one-out splits of ETH-UCY, without and with the held-out place's earlier tracks.
name: eth_ucy_replay
data:
  source: eth-ucy
  holdout: [eth, hotel, univ, zara1, zara2]
  min_agents: 1  # a stream forecasts lone agents too
  validate_on: 1000
models:
  gcrl: {steps: 5000, batch: 12, guess: 1.5}
baselines: [constant-velocity]
search:
  trials: 0
  metric: ade@1
seeds: 1
