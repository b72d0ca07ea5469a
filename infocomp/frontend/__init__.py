"""PyMC and Bambi models as targets, labels and laws: the only part that imports PyMC or PyTensor."""
