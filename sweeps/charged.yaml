# Five charged particles in a box, as in GRIN's paper. It needs no data.
# One training takes 20 minutes on a core: start with `shiftlab train charged seeds=1`.
name: charged
data:
  source: charged
models:
  grin:
    k: 100
baselines: [constant-velocity]
training:
  steps: 15000
  marginal_heads: false  # only joint errors are compared
  roughness: false  # all tracks are equally smooth
search:
  trials: 4
seeds: 3
