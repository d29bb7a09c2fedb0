"""The training loop, and the jobs that are built on it. Nothing here imports Ray or Optuna."""
