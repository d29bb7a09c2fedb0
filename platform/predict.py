"""`python -m platform.predict` and `python -m shiftlab.predict` run `shiftlab predict`."""

from shiftlab.commands.cli import main

if __name__ == "__main__":
    main("predict")
