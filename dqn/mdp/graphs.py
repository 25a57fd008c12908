"""Questions about which states lead to which, whatever the probabilities."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


def steps_from(edges: sparse.sparray, sources: np.ndarray) -> np.ndarray:
    """[S] fewest steps along `edges` [S, S] from any of `sources` [S] bool; inf with no path."""
    if not sources.any():
        return np.full(len(sources), np.inf)
    return csgraph.dijkstra(
        _with_small_indices(edges), indices=np.flatnonzero(sources), unweighted=True, min_only=True
    )


def steps_to(edges: sparse.sparray, targets: np.ndarray) -> np.ndarray:
    """[S] fewest steps along `edges` [S, S] to any of `targets` [S] bool; inf with no path."""
    return steps_from(edges.T, targets)


def endless_states(edges: sparse.sparray, can_end: np.ndarray) -> np.ndarray:
    """[S] bool: the recurrent states of a chain, which an episode revisits for ever."""
    _, component = csgraph.connected_components(_with_small_indices(edges), connection="strong")
    source, target = edges.nonzero()
    can_leave = can_end.copy()
    can_leave[source[component[source] != component[target]]] = True
    return ~np.isin(component, component[can_leave])


def sustainable_states(transitions: sparse.csr_array, allowed: np.ndarray) -> np.ndarray:
    """[S] bool: states from which one can be sure to take `allowed` [S, A] actions for ever.

    A state with no allowed action rules out every action that may lead to it, and so on backwards.
    """
    num_actions = allowed.shape[1]
    leading_to = transitions.tocsc()
    bounds, pairs = leading_to.indptr.tolist(), leading_to.indices.tolist()
    still_allowed = allowed.ravel().tolist()
    choices = allowed.sum(axis=1).tolist()
    dead_ends = [state for state, count in enumerate(choices) if count == 0]
    while dead_ends:
        dead_end = dead_ends.pop()
        for pair in pairs[bounds[dead_end] : bounds[dead_end + 1]]:
            if still_allowed[pair]:
                still_allowed[pair] = False
                state = pair // num_actions
                choices[state] -= 1
                if choices[state] == 0:
                    dead_ends.append(state)
    return np.array(choices) > 0


def _with_small_indices(edges: sparse.sparray) -> sparse.csr_array:
    """csgraph works on 32-bit indices."""
    rows = edges.tocsr()
    indices, bounds = rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
    return sparse.csr_array((rows.data, indices, bounds), shape=rows.shape)
