"""`python -m platform.adapt` and `python -m shiftlab.adapt` run `shiftlab adapt`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("adapt")
