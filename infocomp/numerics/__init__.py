"""Plain arrays in and out."""
