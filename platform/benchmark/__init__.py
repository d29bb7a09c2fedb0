"""The benchmark behind `shiftlab bench`."""
