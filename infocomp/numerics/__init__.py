"""Plain arrays in and out.

A Numba function that Python calls returns one array at most. If Ctrl-C arrives while it runs, Numba turns a returned
tuple of arrays into a SystemError.
"""
