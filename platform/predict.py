"""`python -m platform.predict` and `python -m shiftlab.predict` run `shiftlab predict`."""

from shiftlab.cli.main import main

if __name__ == "__main__":
    main("predict")
