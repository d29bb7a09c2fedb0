"""What `shiftlab bench` times, and how."""
