"""Terminal output, printed with rich."""
