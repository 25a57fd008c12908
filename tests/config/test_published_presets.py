import pytest
import torch
from harness import loop_of, settings


def line(start, end, over, after=0):
    return {"start": start, "end": end, "over": over, "after": after}


# Every value that learning depends on. A group is its option, and all of its arguments.
ADAM = {"betas": [0.9, 0.999], "weight_decay": 0.0}
PLAIN = {"hidden": [], "layer_norm": False, "standardize": False, "pad_to_fit": True}
NATURE = PLAIN | {"convolutions": [[32, 8, 4], [64, 4, 2], [64, 3, 1]], "pad_same": False}
HUBER = {"loss": "huber", "delta": 1, "clip_weighted": False}
QUANTILES = {"kappa": 1, "mean_weight": 0}
DQN = {
    "protocol": "classic",
    "noop_max": None,
    "xavier": False,
    "total_steps": 50_000_000,
    "num_envs": 16,
    "batch_size": 32,
    "steps_per_update": 4,
    "warmup_steps": 50_000,
    "n_step": 1,
    "gamma": 0.99,
    "clip_rewards": True,
    "lr": 2.5e-4,
    "lr_schedule": line(1, 1, "100%"),
    "max_grad_norm": None,
    "scale_inputs": False,
    "scale_values": False,
    "cut_returns": False,
    "encoder": {
        "_target_": "dqn.networks.Encoder",
        "rescale": True,
        "images": "auto",
        "boards": False,
    },
    "precision": "float32",
    "dueling": "none",
    "stream_hidden": 512,
    "eval_epsilon": 0.05,
    "final_episodes": 10,
    "torso": ("nature", NATURE),
    "head": ("scalar", HUBER),
    "exploration": ("epsilon_greedy", {"epsilon": line(1, 0.1, 1e6, 50_000)}),
    "optimizer": ("nature_rmsprop", {"decay": 0.95, "eps": 0.01 / 32**2}),
    "augmentation": ("none", {}),
    "target": ("network", {}),
    "target_sync": ("periodic", {"period": 10_000}),
    "replay": ("uniform", {"capacity": 1e6}),
}


def epsilon(over, after):
    return {"exploration": ("epsilon_greedy", {"epsilon": line(1, 0.01, over, after)})}


def noisy(sigma, epsilon, truncate=None, last_bias=True):
    options = {"per_batch": True, "truncate": truncate, "last_bias": last_bias}
    return {"exploration": ("noisy", options | {"sigma": sigma, "epsilon": epsilon})}


def adam(eps):
    return {"optimizer": ("adam", ADAM | {"eps": eps})}


def period(steps):
    return {"target_sync": ("periodic", {"period": steps})}


def prioritized(alpha, capacity=1e6, beta=(0.4, 1), uniform=0):
    options = {"capacity": capacity, "alpha": alpha, "beta": line(*beta, "100%")}
    return {"replay": ("prioritized", options | {"eps": 1e-6, "uniform": uniform})}


def implicit(samples):
    return {
        "head": ("implicit", {"samples": samples, "cosines": 64, "eval_samples": None} | QUANTILES)
    }


DOUBLE = DQN | period(30_000) | epsilon(1e6, 50_000) | {"target": ("double", {})}
DOUBLE |= {"eval_epsilon": 0.01}
PRIORITIZED = DOUBLE | prioritized(0.6, uniform=0.001) | {"lr": 6.25e-5}
PRIORITIZED |= {"head": ("scalar", HUBER | {"clip_weighted": True})}
PRIORITIZED |= {"optimizer": ("nature_rmsprop", {"decay": 0.95, "eps": 0.01 / 32**2 / 16})}
DUELING = DOUBLE | {"dueling": "mean", "lr": 6.25e-5, "max_grad_norm": 10}
C51 = DQN | adam(0.01 / 32) | epsilon(1e6, 50_000) | {"max_grad_norm": 10, "eval_epsilon": 0.001}
C51 |= {"head": ("categorical", {"low": -10, "high": 10, "atoms": 51})}
QR = C51 | {"lr": 5e-5, "head": ("quantile", {"quantiles": 201} | QUANTILES)}
IQN = QR | implicit(64) | epsilon(1e6, 20_000) | {"warmup_steps": 20_000, "max_grad_norm": None}
RAINBOW = C51 | adam(0.005 / 32) | period(8000) | prioritized(0.5, uniform=0.001)
RAINBOW |= noisy(0.1, line(0, 0, 1e6, 20_000), truncate=2, last_bias=False)
RAINBOW |= {"target": ("double", {}), "warmup_steps": 20_000, "n_step": 3}
RAINBOW |= {"lr": 6.25e-5, "dueling": "mean", "eval_epsilon": 0}
MUNCHAUSEN = DQN | adam(3.125e-4) | period(8000) | epsilon(250_000, 20_000)
MUNCHAUSEN |= {"protocol": "sticky", "warmup_steps": 20_000, "lr": 5e-5, "eval_epsilon": 0.001}
MUNCHAUSEN |= {"target": ("munchausen", {"tau": 0.03, "alpha": 0.9, "floor": -1})}
MUNCHAUSEN |= {"torso": ("nature", NATURE | {"pad_same": True}), "xavier": True}
IMPALA = {"width": 2, "spectral_norm": True, "pool": 6, "hidden": [], "layer_norm": False}
BTR = MUNCHAUSEN | adam(0.005 / 256) | period(500 * 64) | implicit(8) | noisy(0.5, line(1, 0, 4e6))
BTR |= prioritized(0.2, 2**20, beta=(0.2, 0.2)) | {"torso": ("impala", IMPALA), "dueling": "mean"}
BTR |= {"num_envs": 64, "batch_size": 256, "steps_per_update": 64, "warmup_steps": 200_000}
BTR |= {"n_step": 3, "gamma": 0.997, "lr": 1e-4, "max_grad_norm": 10, "eval_epsilon": 0}
BTR |= {"noop_max": 30, "xavier": False, "final_episodes": 100, "precision": "auto"}
SMALL = PLAIN | {"convolutions": [[32, 5, 5], [64, 5, 5]], "pad_to_fit": False}
DER = RAINBOW | adam(1.5e-4) | period(2000) | prioritized(0.5, 100_000)
DER |= noisy(0.1, line(0, 0, 5000, 1600)) | {"torso": ("data_efficient", SMALL)}
DER |= {"total_steps": 100_000, "num_envs": 1, "steps_per_update": 1, "warmup_steps": 1600}
DER |= {"n_step": 20, "lr": 1e-4, "stream_hidden": 256, "eval_epsilon": 0.001}
DER |= {"final_episodes": 100}
DRQ = DER | period(1) | epsilon(5000, 1600) | {"n_step": 10}
DRQ |= {"torso": ("nature", NATURE | {"hidden": [512], "pad_same": True}), "xavier": True}
DRQ |= {"head": ("scalar", HUBER), "stream_hidden": 0, "max_grad_norm": None}
DRQ |= {"replay": ("uniform", {"capacity": 100_000})}
DRQ |= {"augmentation": ("random_shift", {"pad": None, "intensity": 0.05})}

PUBLISHED = {
    **{"dqn": DQN, "double_dqn": DOUBLE, "prioritized_dqn": PRIORITIZED, "dueling_dqn": DUELING},
    **{"c51": C51, "qr_dqn": QR, "iqn": IQN, "rainbow": RAINBOW, "munchausen_dqn": MUNCHAUSEN},
    **{"btr": BTR, "der": DER, "drq": DRQ},
}
ABLATIONS = {
    "head=scalar": ("scalar", HUBER),
    "replay=uniform": ("uniform", {"capacity": 1e6}),
    "n_step=1": 1,
    "dueling=none": "none",
    "target=network": ("network", {}),
    "exploration=epsilon_greedy": epsilon(1e6, 20_000)["exploration"],
}


def resolved(*overrides):
    config = settings(*overrides)
    values = config.model_dump()
    values |= {key: config.env.get(key) for key in ("protocol", "noop_max")}
    values |= {"eval_epsilon": config.eval.epsilon, "final_episodes": config.eval.final_episodes}
    values |= {"xavier": config.network["xavier"]}
    for group, option in config.choices.items():
        if group == "tuning":
            continue
        arguments = (values[group] or {}).items()
        values[group] = (option, {key: value for key, value in arguments if key != "_target_"})
    return {key: values[key] for key in DQN}


@pytest.mark.parametrize("preset", PUBLISHED)
def test_a_preset_resolves_to_the_published_settings(preset):
    assert resolved(f"experiment={preset}") == PUBLISHED[preset]


@pytest.mark.parametrize("preset", ["der", "drq"])
def test_the_100k_agents_keep_their_small_replay_uncompressed(preset):
    assert settings(f"experiment={preset}").compress_replay is False


@pytest.mark.parametrize("override", ABLATIONS)
def test_one_override_switches_one_ingredient_of_rainbow(override):
    changed = {override.partition("=")[0]: ABLATIONS[override]}
    assert resolved("experiment=rainbow", override) == RAINBOW | changed


def test_the_small_rainbow_has_every_ingredient_and_trains_without_them():
    full = resolved("experiment=rainbow_cartpole")
    groups = ("head", "replay", "target", "exploration")
    assert [full[group][0] for group in groups] == [RAINBOW[group][0] for group in groups]
    bare = resolved("experiment=rainbow_cartpole", *ABLATIONS)
    assert {key for key in full if full[key] != bare[key]} == {*groups, "n_step", "dueling"}
    loop = loop_of(settings("experiment=rainbow_cartpole", *ABLATIONS).changed(total_steps=1200))
    loop.run()
    assert loop.learner.updates > 0


@pytest.mark.slow
@pytest.mark.parametrize("preset", [*PUBLISHED, "atari_cpu", "atari_fast"])
def test_a_preset_learns_from_a_real_rom(preset):
    config = settings(f"experiment={preset}")
    warmup = config.n_step + 2
    tiny = {"num_envs": 1, "batch_size": 2, "steps_per_update": 1, "stream_hidden": 8}
    tiny |= {"warmup_steps": warmup, "total_steps": warmup + 4}
    loop = loop_of(config.changed(**tiny, replay=config.replay | {"capacity": 100}))
    weights = list(loop.learner.network.parameters())
    before = [weight.clone() for weight in weights]
    loop.run()
    loop.envs.close()
    assert loop.learner.updates == 3
    assert all(weight.isfinite().all() for weight in weights)
    assert not torch.equal(weights[0], before[0])
    assert not torch.equal(weights[-1], before[-1])
