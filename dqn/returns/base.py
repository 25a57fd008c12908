"""What every option of `returns` must give, and the default."""

from dqn.acting import Part
from dqn.replay import Batch
from dqn.targets import Estimates, TargetRule
from dqn.values import Atoms
from dqn.values.atoms import require_atoms


class Returns(Part):
    """Makes each row's target from the steps that follow it, and a rule that values their states.

    It runs without gradients, works in the user's units, and must treat each row on its own.

    Attributes:
        reads_window: Whether it reads the `n_step` steps of `batch.window` one by one. If not, the
            batch's `reward` and `discount` have summed them already.
    """

    reads_window = True

    def __call__(self, batch: Batch, rule: TargetRule, estimates: Estimates) -> Atoms:
        """The target [B, M].

        Args:
            batch: B rows. No step of a window at or past its `reach` may count.
            rule: Gives the one-step targets of `batch.window.transitions()`.
            estimates: The networks to ask.
        """
        raise NotImplementedError


class NStep(Returns):
    """y = r_0 + γ r_1 + … + γ^n V(s_n), where the rule gives V."""

    reads_window = False

    def __call__(self, batch: Batch, rule: TargetRule, estimates: Estimates) -> Atoms:
        name = f"the target of {type(rule).__name__}"
        return require_atoms(rule(batch, estimates), len(batch.reward), name)
