"""Kernels for batchpca: arrays in, arrays and a flag per item out.

A kernel never raises. It solves the ordinary items and marks every other one
as suspect, for the caller to diagnose or redo.
"""
