"""Markov chains and context trees."""
