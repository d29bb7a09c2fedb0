"""`python -m platform.sweep` and `python -m shiftlab.sweep` run `shiftlab sweep`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("sweep")
