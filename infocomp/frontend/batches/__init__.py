"""Evaluate a PyTensor graph at many points at once with NumPy, which needs no compilation."""
