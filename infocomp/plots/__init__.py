"""Figures, as ArviZ `PlotCollection`s."""
