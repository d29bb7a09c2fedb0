"""`python -m platform.replay` and `python -m shiftlab.replay` run `shiftlab replay`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("replay")
