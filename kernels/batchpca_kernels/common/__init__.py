"""Numerics that compile both for SIMD lanes and for a CUDA thread."""
