"""Metrics: functions of forecasts and the truth. None of them runs a model."""
