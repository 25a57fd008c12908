"""Seeded logs with columns that a policy may use, and columns that it could not have known."""

import numpy as np
import pandas as pd

ROLES = ["episode", "action", "reward", "terminated"]


def shop(rng, episodes=60, policy="random"):
    """A shop orders 0, 2 or 4 units a day. Returns its log, true features, and leaks."""
    rows = []
    for episode in range(episodes):
        stock, size, price = rng.integers(3, 12), rng.normal(), 5 + rng.normal()
        past = dict.fromkeys(["last_action", "last_reward", "earned", "ordered"], 0)
        past |= {"last_stock": stock, "last_price": price}
        days = rng.integers(3, 12)
        for day in range(days):
            wanted = np.clip((9 - stock) // 2, 0, 2)
            chances = {
                "random": np.array([0.5, 0.3, 0.2]),
                "greedy": 0.1 + 0.7 * (np.arange(3) == wanted),
                "softmax": np.exp(np.arange(3) * (0.25 * (7 - stock) + 0.5 * size)),
                "rule": 1.0 * (np.arange(3) == wanted),
            }[policy]
            action = rng.choice(3, p=(chances := chances / chances.sum()))
            sold = min(stock + 2 * action, rng.poisson(2.5))
            after, reward = stock + 2 * action - sold, round(price * sold - 3 * action, 2)
            rows.append(
                {"episode": episode, "action": action, "reward": reward}
                | {"terminated": day == days - 1, "stock": stock, "price": price, "size": size}
                | {"day": day, "days_left": days - day, "share": rng.beta(4, 6), **past}
                | {"propensity": chances[action], "stock_after": after}
            )
            past = {"last_action": action, "last_reward": reward, "last_stock": stock} | {
                "earned": past["earned"] + reward,
                "ordered": past["ordered"] + action,
                "last_price": price,
            }
            stock, price = after, price + 0.3 * rng.normal()
    frame = pd.DataFrame(rows)
    rewards = frame.groupby("episode").reward
    weights = 0.9**frame.day

    def to_come(values):
        return values[::-1].groupby(frame.episode).cumsum()

    leaks = {
        "propensity": frame.pop("propensity").round(3),
        "stock_after": frame.pop("stock_after"),
        "total": rewards.transform("sum"),
        "discounted_total": (frame.reward * weights).groupby(frame.episode).transform("sum"),
        "return": to_come(frame.reward),
        "discounted_return": (to_come(frame.reward * weights) / weights).round(2),
        "running_total": rewards.cumsum(),
        "cents": (100 * frame.reward).round(),
        "order_name": frame.action.map({0: "none", 1: "box", 2: "crate"}),
        "orders_so_far": frame.ordered + frame.action,
    }
    frame["is_last_day"] = frame.days_left == 1
    frame["weekday"] = np.array(["mon", "tue", "wed"])[frame.day % 3]
    return frame[ROLES], frame.drop(columns=ROLES), pd.DataFrame(leaks)


def offers(rng, rows=1500, actions=3, policy="softmax"):
    """One-step episodes. Returns the log with its true features, and the propensities."""
    x, segment = rng.normal(size=(rows, 3)), rng.integers(3, size=rows)
    scores = x @ rng.normal(size=(3, actions))
    chances = {
        "fixed": np.tile(np.arange(1.0, actions + 1), (rows, 1)),
        "segments": (0.1 + rng.random((3, actions)) ** 2)[segment],
        "softmax": np.exp(0.7 * scores),
        "greedy": 0.3 / actions
        + 0.7 * (np.arange(actions) == np.sin(3 * scores).argmax(1)[:, None]),
    }[policy]
    chances = chances / chances.sum(1, keepdims=True)
    action = (rng.random((rows, 1)) > chances.cumsum(1)[:, :-1]).sum(1)
    frame = pd.DataFrame(x, columns=["age", "spend", "visits"]).assign(
        segment=np.array(["new", "loyal", "lapsed"])[segment],
        chance_of_first=chances[:, 0],  # known before the choice, unlike that of the one taken
        risk=rng.beta(6, 4 * actions, rows),
        discount=rng.choice([0.4, 0.5, 0.6], rows),
        action=action,
        reward=x[:, 1] + 0.05 * action,
        terminated=True,
    )
    return frame, chances[np.arange(rows), action]
