"""Probability distributions behind one interface, and the divergences between them."""
