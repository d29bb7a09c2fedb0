"""`python -m shiftlab` is the `shiftlab` command."""

from shiftlab.commands.cli import main

if __name__ == "__main__":
    main()
