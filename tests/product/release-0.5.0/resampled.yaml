data: {source: files, train: [plaza.csv, station.csv], test: campus.csv, step: 0.3, predict: 4, observe: 4, best_of: 3}
models: {erm: {}}
baselines: [constant-velocity]
training: {steps: 3, hidden: 8, k: 3}
seeds: 1
parallel: 1
