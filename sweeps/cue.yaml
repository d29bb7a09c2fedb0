# A cue that is distributed alike in every domain. Its link to the future differs between the
# training domains, and is reversed in the last test domain. It needs no data.
name: cue
data:
  source: crowds
  cue:
    train: [0.95, 0.85, 0.75, 0.65]
    test: [0.9, 0, -0.9]
models:
  gcrl: {}
baselines: [erm, erm-screened, blind, constant-velocity]
search:
  trials: 0
seeds: 3
