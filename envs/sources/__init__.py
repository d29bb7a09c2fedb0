"""The data sources that `data.source` can name. Each turns its settings into scenes."""
