"""Samplers and optimisers of a `Target`. They know nothing of PyMC."""
