"""The physics and the agents' rules behind the simulated sources."""
