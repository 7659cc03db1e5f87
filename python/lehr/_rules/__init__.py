"""What ATen's ops mean in lehr's, with a file for each family. registry.py says how a rule is written."""

from lehr._rules import (  # noqa: F401 (importing a family registers its rules)
    activations,
    attention,
    branches,
    complex_numbers,
    creation,
    cuda,
    distances,
    fourier,
    indexing,
    losses,
    movement,
    norms,
    pointwise,
    pooling,
    products,
    random,
    reductions,
    scattering,
    sequences,
    sorting,
    special,
    strided,
)
from lehr._rules.registry import Op, decomposition_for, rule_for

__all__ = ["Op", "decomposition_for", "rule_for"]
