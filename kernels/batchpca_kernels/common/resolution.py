"""How small an eigenvalue a plain solve resolves. Importing this needs no numba."""

from typing import Any

from batchpca_kernels.limits import RESOLVED_SHARE


def resolved_share(order: Any) -> Any:
    """Return the share of e1 above which an eigenvalue is good to well within 1e-8 of itself.

    The error grows with the root of the order, to about 100 EPSILON x e1 at 300.
    """
    return RESOLVED_SHARE * ((order + 3) / 4) ** 0.5
