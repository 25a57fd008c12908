"""A solution as text for people, and as plain data for programs."""

from typing import Any

import numpy as np

from dqn.mdp.control import Solution
from dqn.mdp.model import MDP, WALL

MAX_ROWS = 64
MAX_Q_COLUMNS = 8
MAX_GRID_SIDE = 40
MAX_VALUE_GRID_COLUMNS = 12
ARROWS = {"left": "←", "up": "↑", "right": "→", "down": "↓"}
ARROWS |= {"west": "←", "north": "↑", "east": "→", "south": "↓"}


def as_data(mdp: MDP, solution: Solution) -> dict[str, Any]:
    """JSON-able lists in state order, with None for illegal actions."""
    return {
        "gamma": solution.gamma,
        "start_value": solution.start_value,
        "states": list(mdp.state_names),
        "actions": list(mdp.action_names),
        "values": solution.values.tolist(),
        "policy": solution.policy.tolist(),
        "q": _legal_entries(mdp, solution.q),
        "advantage": _legal_entries(mdp, solution.advantage),
    }


def as_text(mdp: MDP, solution: Solution) -> str:
    sections = [
        f"states: {mdp.num_states:,}   actions: {mdp.num_actions:,}   gamma: {solution.gamma}\n"
        f"start value: {_number(solution.start_value)}"
    ]
    if mdp.grid is not None and max(mdp.grid.shape) <= MAX_GRID_SIDE:
        sections += _grids(mdp, mdp.grid, solution)
    return "\n\n".join([*sections, _table(mdp, solution)])


def _legal_entries(mdp: MDP, table: np.ndarray) -> list[list[float | None]]:
    entries = table.astype(object)
    entries[~mdp.legal] = None
    return entries.tolist()


def _grids(mdp: MDP, grid: np.ndarray, solution: Solution) -> list[str]:
    def draw(title: str, cells: list[str]) -> str:
        rows = [["#" if state == WALL else cells[state] for state in row] for row in grid]
        return f"{title}\n{_aligned(rows, left_columns=0)}"

    symbols = [ARROWS.get(name.lower(), name) for name in mdp.action_names]
    acts = mdp.reachable & ~mdp.terminal
    moves = [symbols[a] if shown else "·" for a, shown in zip(solution.policy, acts, strict=True)]
    grids = [draw("policy (· terminal or never entered)", moves)]
    if grid.shape[1] <= MAX_VALUE_GRID_COLUMNS:
        grids.append(draw("values", [_number(value, 3) for value in solution.values]))
    return grids


def _table(mdp: MDP, solution: Solution) -> str:
    has_choices = mdp.num_actions > 1
    q_names = mdp.action_names if has_choices and mdp.num_actions <= MAX_Q_COLUMNS else ()
    rows = [["state", "action", "value", *(f"Q({name})" for name in q_names)]]
    terminal = mdp.terminal
    for state, name in enumerate(mdp.state_names[:MAX_ROWS]):
        action = "(end)" if terminal[state] else mdp.action_names[solution.policy[state]]
        q = [
            _number(solution.q[state, a]) if mdp.legal[state, a] and not terminal[state] else "-"
            for a in range(len(q_names))
        ]
        rows.append([name, action, _number(solution.values[state]), *q])
    if not has_choices:
        rows = [[state, value] for state, _, value in rows]
    lines = [_aligned(rows, left_columns=2 if has_choices else 1)]
    if mdp.num_states > MAX_ROWS:
        lines.append(f"... and {mdp.num_states - MAX_ROWS:,} more states; --json prints them all.")
    if mdp.num_actions > MAX_Q_COLUMNS:
        lines.append("--json also prints Q for every action.")
    return "\n".join(lines)


def _number(value: float, decimals: int = 6) -> str:
    return f"{value:z.{decimals}f}" if abs(value) < 1e9 else f"{value:.{decimals}e}"


def _aligned(rows: list[list[str]], left_columns: int) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(widths[column]) if column < left_columns else cell.rjust(widths[column])
            for column, cell in enumerate(row)
        )
        for row in rows
    )
