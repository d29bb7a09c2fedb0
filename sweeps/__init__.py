"""The sweep files that ship with Shiftlab."""
