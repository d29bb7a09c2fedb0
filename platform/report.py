"""`python -m platform.report` and `python -m shiftlab.report` run `shiftlab report`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("report")
