"""`python -m platform.bench` and `python -m shiftlab.bench` run `shiftlab bench`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("bench")
