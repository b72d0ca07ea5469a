"""PyMC models: the only part of infocomp that imports PyMC, PyTensor or nutpie."""
