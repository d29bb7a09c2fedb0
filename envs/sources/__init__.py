"""What `data.source` can name: one adapter from settings to scenes for each."""
