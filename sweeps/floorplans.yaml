# Simulated sites with doors and obstacles: train on eight, and test on two new ones. It needs no data.
name: floorplans
data:
  source: floorplans
  validate_on: 300
models:
  gcrl: {}
  erm: {}
baselines: [constant-velocity]
training:
  steps: 1500
  batch: 6
search:
  trials: 0
  metric: ade@1
seeds: 1
