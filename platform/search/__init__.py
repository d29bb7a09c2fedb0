"""Which job runs next, and running jobs on Ray Tune."""
