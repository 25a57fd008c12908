"""A learner's further loss terms, as one."""

from collections.abc import Mapping

from torch import Tensor, nn

from dqn.common.shapes import require_rows
from dqn.networks import Population, QNetwork
from dqn.objectives.loss_term import LossTerm, Prediction, TermNetwork
from dqn.replay import Batch
from dqn.values import ActionValues, Atoms


class LossTerms:
    """Calls each term on each seed's rows.

    Args:
        terms: Each term's copies, one for each seed, by name.
        network: The network in training.
        target_network: The one that lags behind it, or a view of it if there is none.

    Attributes:
        modules: All that is trained.
        window_steps: The longest window that a term asks for.
    """

    def __init__(
        self, terms: Mapping[str, Population], network: Population, target_network: Population
    ) -> None:
        self.terms, self.modules = dict(terms), nn.ModuleList(terms.values())
        self._networks, self._frozen = (network, target_network), network.view()
        self.window_steps = max((term.network.window_steps for term in terms.values()), default=0)
        self._bonuses = [t for t in terms.values() if type(t.network).bonus is not LossTerm.bonus]

    def __bool__(self) -> bool:
        return bool(self.terms)

    def with_bonuses(self, batch: Batch, in_window: bool = False) -> Batch:
        """`batch`, with the terms' bonuses in its rewards, or `in_window` in each step's too."""
        if not self._bonuses:
            return batch
        if not (in_window and (window := batch.window)):
            return batch._replace(reward=self._rewards(batch))
        reward = self._rewards(window.transitions()).view_as(window.reward)
        return batch._replace(reward=reward[:, 0], window=window._replace(reward=reward))

    def _rewards(self, batch: Batch) -> Tensor:
        seen = self._as_the_torso_sees(batch._replace(window=None))
        bonuses = (
            require_rows(term.call("bonus", seen), len(batch.reward), term.network, "bonus")
            for term in self._bonuses
        )
        return sum(bonuses, batch.reward)

    def __call__(
        self, batch: Batch, values: ActionValues, features: Tensor | None, target: Atoms
    ) -> dict[str, Tensor]:
        """Each term's losses [B], by the name under which they are logged."""
        if not self.terms:
            return {}
        q, seen = values.q, self._as_the_torso_sees(batch)
        made = features, q, values.in_units(q), target.mean()
        return {
            f"loss_{name}": require_rows(
                term.call(_losses, seen, made, *self._networks), len(q), term.network, "forward"
            )
            for name, term in self.terms.items()
        }

    def _as_the_torso_sees(self, batch: Batch) -> Batch:
        return batch.map_obs(lambda obs: self._frozen.call("scaled", obs))


def _losses(
    term: LossTerm, batch: Batch, made: tuple[Tensor, ...], online: QNetwork, target: QNetwork
) -> Tensor:
    """For one seed."""
    steps = term.window_steps
    window = batch.window.first(steps) if batch.window and steps else None
    networks = TermNetwork(online), TermNetwork(target, trained=False)
    prediction = Prediction._make((*made, *networks))
    return term(batch._replace(window=window), prediction)
