data: {source: files, train: plaza.csv, test: campus.csv, observe: 4, predict: 3, best_of: 3}
models: [erm]
baselines: []
training: {steps: 10, hidden: 8, k: 3}
seeds: 1
parallel: 1
