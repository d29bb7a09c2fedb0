"""The names in `results.csv` of the metrics of regions. All are of the last step."""

COVERED = "coverage"
"""The share of true positions that lie in their regions."""
COVERED_ERROR = "coverage_se"
"""Its standard error."""
AREA = "area"
END_NLL = "end_nll"
"""-log density of the true position, in nats."""
