"""`python -m platform.evaluate` and `python -m shiftlab.evaluate` run `shiftlab evaluate`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("evaluate")
