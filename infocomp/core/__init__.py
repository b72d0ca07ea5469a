"""What every estimator and every model shares. Nothing here knows a particular model, PyMC or the DataTree."""
