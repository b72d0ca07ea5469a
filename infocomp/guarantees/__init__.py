"""Risk bounds, certificates and simulation studies."""
