"""Conjugate linear regression, on fixed or nested columns."""
