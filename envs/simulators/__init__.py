"""The simulators behind the simulated sources."""
