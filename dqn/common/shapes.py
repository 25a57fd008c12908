"""Guards against wrong shapes, which would broadcast and give other numbers."""

from torch import Tensor

from dqn.common.errors import FaultyPart


def require_rows(result: object, rows: int, part: object, method: str) -> Tensor:
    """`result`, which `method` of `part` gave, once it is known to have the shape [rows]."""
    if not (isinstance(result, Tensor) and result.shape == (rows,)):
        raise FaultyPart(
            f"{type(part).__name__}.{method} must return one number for each row of the batch, as "
            f"a tensor of shape [batch], but for {rows} rows it returned {shown(result)}."
        )
    return result


def copy_into_corner(target: Tensor, source: Tensor) -> Tensor:
    """`target`, once `source` is at the start of each of its axes. Sets may have more room now."""
    target[tuple(map(slice, source.shape))].copy_(source)
    return target


def shown(result: object) -> str:
    return f"shape {list(result.shape)}" if isinstance(result, Tensor) else f"{result!r:.80}"
