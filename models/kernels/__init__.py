"""Compiled loops for the two layers on which a CPU spends most of a recurrent model's time.

They work on chunks that stay in the cache, and their backward passes recompute the forward pass.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import linalg as linalg  # numba multiplies with its BLAS, which must be loaded first
from threadpoolctl import ThreadpoolController
from torch import Tensor

Singles = NDArray[np.float32]
_POOLS = ThreadpoolController()


def run(kernel: Callable[..., None], *arguments: object) -> None:
    """Call a kernel with tensors as arrays. More threads would only slow its small products."""
    given = (a.detach().contiguous().numpy() if isinstance(a, Tensor) else a for a in arguments)
    with _POOLS.limit(limits=1, user_api="blas"):
        kernel(*given)
