"""Countable and conjugate classes, solved exactly."""
