"""`python -m platform.data` and `python -m shiftlab.data` run `shiftlab data`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("data")
