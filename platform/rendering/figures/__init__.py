"""Pictures of forecasts and of learned relations, drawn with matplotlib."""
