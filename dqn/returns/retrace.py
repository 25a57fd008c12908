"""Retrace (Munos et al., 2016): returns of several steps, corrected for an older policy."""

from torch import Tensor

from dqn.acting import Decision
from dqn.replay import Batch, Window
from dqn.returns.lambda_returns import Lambda
from dqn.targets import Estimates, TargetRule
from dqn.values import Atoms


class Retrace(Lambda):
    """G = r + γ [V(s') + c · (G' − Q(s', a'))], with c = λ · min(1, π(a'|s') / μ(a'|s')).

    The rule gives V and its policy π, and μ is the chance with which a' was taken. Where data does
    not tell μ it counts as 1, which shortens the returns and leaves them unbiased.
    """

    def extras(self, decision: Decision) -> dict[str, Tensor]:
        return {"log_chance": decision.chance.log()}

    def terms(self, steps: Batch, rule: TargetRule, estimates: Estimates) -> tuple[Atoms, Tensor]:
        # G is the λ-return of the rewards r + γ V(s') − γ Q(s', a'), with c in the place of λ.
        one_step = rule(steps, estimates)
        taken = estimates.target(steps.next_obs).atoms_of(steps.next_action).mean()
        return one_step, one_step.mean() - steps.discount * taken

    def trace(self, window: Window, steps: Batch, rule: TargetRule, estimates: Estimates) -> Tensor:
        ratio = rule.next_chance(steps, estimates).view_as(window.reward)
        if (log_chance := window.extras.get("log_chance")) is not None:
            ratio = (ratio.log() - log_chance[:, 1:]).exp()
        return self.lambda_ * ratio.clamp(max=1)
