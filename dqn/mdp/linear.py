"""Solves (I − γP)V = R for a large sparse P.

Sparse LU is fast on chains and grids, but fills in on well-connected graphs. Krylov methods are
the reverse: they converge quickly just where the chain mixes quickly. The graph's shape decides.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from dqn.common.errors import UserError

ALWAYS_FACTOR_STATES = 600
# Rounding errors grow with the episodes' length; beyond this, few digits of V would be right.
MAX_EXPECTED_STEPS = 1e13
RESIDUAL_TOLERANCE = 1e-14


class IllConditionedError(UserError):
    def __init__(self) -> None:
        super().__init__("episodes last too long to compute values accurately. Use a lower gamma.")


def solve_values(transitions: sparse.csr_array, rewards: np.ndarray, gamma: float) -> np.ndarray:
    """V [S] with V = R + γPV, for P [S, S] and R [S]."""
    system = _system(transitions, gamma)
    if len(rewards) <= ALWAYS_FACTOR_STATES or _factors_sparsely(transitions):
        factors = _factor(system)
        expected_steps = factors.solve(np.ones_like(rewards))
        if not (np.abs(expected_steps) < MAX_EXPECTED_STEPS).all():
            raise IllConditionedError
        return factors.solve(rewards)
    return _solve_iteratively(system, transitions, rewards, gamma)


def _system(transitions: sparse.csr_array, gamma: float) -> sparse.csr_array:
    return sparse.eye_array(transitions.shape[0], format="csr") - gamma * transitions


def _factor(system: sparse.csr_array) -> linalg.SuperLU:
    try:
        # The matrix is diagonally dominant, so pivoting would only add fill.
        return linalg.splu(system.tocsc(), diag_pivot_thresh=0)
    except RuntimeError as singular:
        raise IllConditionedError from singular


def _factors_sparsely(transitions: sparse.csr_array) -> bool:
    """Whether each state has one successor, or the graph is about as narrow as a plane grid."""
    size = transitions.shape[0]
    source, target = transitions.nonzero()
    if np.bincount(source[source != target], minlength=size).max() <= 1:
        return True
    # A few hubs, such as the start that a cliff returns to, widen the band but add little fill.
    ordinary = np.bincount(target, minlength=size)[target] < max(np.sqrt(size), 100)
    source, target = source[ordinary].astype(np.int32), target[ordinary].astype(np.int32)
    graph = sparse.csr_array((np.ones(len(source)), (source, target)), shape=(size, size))
    position = np.argsort(csgraph.reverse_cuthill_mckee(graph))
    bandwidth = np.abs(position[source] - position[target]).max(initial=0)
    return bool(bandwidth <= 5 * np.sqrt(size))


def _likeliest_moves(transitions: sparse.csr_array) -> sparse.csr_array:
    """P with only its diagonal and each row's largest other entry, which factors with no fill."""
    stays = sparse.diags_array(transitions.diagonal())
    moves = (transitions - stays).tocoo()
    order = np.lexsort((-moves.data, moves.row))
    kept = order[np.unique(moves.row[order], return_index=True)[1]]
    likeliest = (moves.data[kept], (moves.row[kept], moves.col[kept]))
    return sparse.csr_array(likeliest, shape=moves.shape) + stays


def _solve_iteratively(
    system: sparse.csr_array, transitions: sparse.csr_array, rewards: np.ndarray, gamma: float
) -> np.ndarray:
    """Restarted Krylov rounds, each solving for the error that the last one left."""
    values = np.zeros_like(rewards)
    preconditioner = None
    for attempt in range(200):
        residual = rewards - system @ values
        error = np.abs(residual).max()
        if error <= RESIDUAL_TOLERANCE * max(np.abs(values).max(), np.abs(rewards).max()):
            if np.abs(values).max() > MAX_EXPECTED_STEPS * np.abs(rewards).max():
                break
            return values
        # SciPy's breakdown tests are absolute, so the right-hand side is scaled to size 1.
        residual /= error
        if attempt < 3:
            with np.errstate(all="ignore"):
                step, _ = linalg.bicgstab(system, residual, rtol=1e-8, maxiter=60)
            # BiCGSTAB is the quickest, but can break down, as it often does on sparse rewards.
            if np.abs(residual - system @ step).max() < 1:
                values += error * step
            continue
        if preconditioner is None:
            # Slow convergence points to long, nearly deterministic paths: solve those exactly.
            factors = _factor(_system(_likeliest_moves(transitions), gamma))
            preconditioner = linalg.LinearOperator(system.shape, factors.solve, dtype=float)
        step, _ = linalg.gcrotmk(system, residual, rtol=1e-8, maxiter=10, m=15, M=preconditioner)
        values += error * step
    raise IllConditionedError
