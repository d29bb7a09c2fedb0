"""`python -m platform.evaluate` and `python -m shiftlab.evaluate` run `shiftlab evaluate`."""

from shiftlab.commands.cli import main

if __name__ == "__main__":
    main("evaluate")
