"""`python -m platform.train` and `python -m shiftlab.train` run `shiftlab train`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("train")
