"""Results as text, figures and pages. Statistics come from `analysis`."""
