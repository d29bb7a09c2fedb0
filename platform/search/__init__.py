"""Which job runs next, and with which settings."""
