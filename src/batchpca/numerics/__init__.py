"""The computation in array operations, for NumPy and CuPy alike."""
