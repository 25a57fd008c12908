"""AdamW whose weight decay leaves biases and the gains of norms alone."""

from collections.abc import Sequence

from torch import Tensor, optim


def adamw_on_matrices(
    params: Sequence[Tensor],
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
    fused: bool | None = None,
    capturable: bool = False,
    seeds: int = 1,
) -> optim.AdamW:
    """The arguments are AdamW's. With several `seeds`, each weight has them on its first axis."""
    most = 1 if seeds == 1 else 2
    groups = [
        {"params": [x for x in params if x.ndim > most], "weight_decay": weight_decay},
        {"params": [x for x in params if x.ndim <= most], "weight_decay": 0.0},
    ]
    return optim.AdamW(groups, lr, betas, eps, fused=fused, capturable=capturable)
