"""The functions of the Python API. They return results, and log their progress."""
