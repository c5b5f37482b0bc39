"""CPU kernels that hold one item in each SIMD lane."""
