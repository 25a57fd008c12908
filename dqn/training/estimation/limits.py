"""The policies whose value no log can show."""

from dqn.common.errors import UserError
from dqn.envs import Spaces


class NoEstimate(UserError):
    """This log cannot show this policy's value."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"there can be no estimate: {reason}")
        self.reason = reason


def beyond_any_log(spaces: Spaces, has_memory: bool) -> str | None:
    """Why there can be no estimate of such an agent, if that is so."""
    if spaces.two_player:
        return (
            "a two-player policy's value depends on its opponent, and a log has none that answers "
            "its moves. Play it against one instead."
        )
    if any(spaces.actions.ordered):
        return (
            "this policy has continuous actions. A log never takes just the same ones, so nothing "
            "would check the critic's guess at their values. Play it in an env, "
            "or try it on a few real cases."
        )
    if has_memory:
        return (
            "this policy has a memory, so its value is no function of a logged observation. If it "
            "has forgotten what the log's actions were chosen by, it would get the credit for "
            "those choices. Play it in an env instead."
        )
    return None
