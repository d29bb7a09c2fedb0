"""The default backbone, trained plainly."""
