"""The one check that an agent can play an env other than the one that it was made for."""

import numpy as np

from dqn.common.errors import UserError
from dqn.envs.dimensions import require_same_dimensions
from dqn.envs.fields import Field, SetField
from dqn.envs.spaces import Spaces


def require_fit(agent: Spaces, env: Spaces, name: str) -> None:
    """Refuse the env `name` unless it has the observations and actions of the `agent`.

    The bounds of quantities may differ, but not those of labels such as a state's number.
    """
    # A table says how many actions there are, but not how an env would number or store things.
    exact = not agent.columns
    if (ours := _outline(agent, exact)) != (theirs := _outline(env, exact)):
        raise UserError(f"the agent takes {ours}, and {name} has {theirs}.")
    if agent.columns and (agent.actions.arrays or env.actions.index_shape):
        require_same_dimensions(agent.actions, env.actions)


def _outline(spaces: Spaces, exact: bool) -> str:
    if spaces.team:  # of any size
        kinds = (_outline(Spaces(kind.fields, kind.actions), exact) for kind in spaces.team.kinds)
        return f"a team of agents with {', and agents with '.join(kinds)}"
    actions = spaces.actions
    fields = ", ".join(_field(field, exact) for field in spaces.fields)
    if spaces.candidates is not None:
        return f"{fields} and an action for each candidate"
    if not exact:
        return f"{fields} and {actions.count} actions"
    if actions.arrays:
        return f"{fields} and {', '.join(map(str, actions.arrays))}"
    start = f" from {', '.join(map(str, actions.starts))}" if any(actions.starts) else ""
    return f"{fields} and {' × '.join(map(str, actions.sizes))} actions{start}"


def _field(field: Field, exact: bool) -> str:
    if isinstance(field, SetField):
        row = ", ".join(_field(part, exact).removeprefix("observation") for part in field.row)
        return f"{field.name} with {'candidates' if field.candidates else 'rows'}{row}"
    text = f"{field.name} of shape {field.shape}"
    if field.categorical:
        low, high = (end.astype(np.int64).tolist() for end in (field.low, field.high))
        return f"{text} with labels from {low} to {high}"
    # A network scales a picture by the type that it was stored in.
    return f"{text} in {field.dtype}" if exact and field.is_image else text
