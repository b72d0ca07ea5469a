"""Choosing λ."""
