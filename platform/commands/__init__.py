"""The verbs of the Python API, and the command line on top of them."""
