"""Histograms and piecewise polynomials."""
