"""The sign rule for components."""

from batchpca_kernels.common.ops import Values, filled, select, shared


@shared
def fix_sign(vector: Values, p: int, tie: float) -> None:
    """Make the first entry within `tie` of the largest magnitude positive."""
    largest = deciding = filled(vector[0], 0.0)
    for j in range(p):
        largest = max(largest, abs(vector[j]))
    least = largest - filled(largest, tie)
    for j in range(p - 1, -1, -1):
        deciding = select(abs(vector[j]) >= least, vector[j], deciding)
    sign = select(deciding < 0.0, -1.0, filled(largest, 1.0))
    for j in range(p):
        vector[j] = sign * vector[j] + filled(largest, 0.0)
