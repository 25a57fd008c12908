# @package _global_
# Bigger, Better, Faster: Schwarzer et al., 2023, at two updates a step.
defaults:
  - spr
  - override /torso: impala
  - override /exploration: epsilon_greedy
  - override /optimizer: adamw_on_matrices

shared_hidden: 2048
learner: {act_with_target: true}
callbacks:
  resets:
    _target_: dqn.training.callbacks.resets.Resets
    every: 20_000 # 40,000 updates
    after: ${warmup_steps}
    fresh: [head, losses.spr.predictor]
    shrunk: [torso, losses.spr.model]
    keep: 0.5
# Both start again at each reset.
n_step:
  start: 10
  end: 3
  shape: geometric
  over: 5000 # 10,000 updates
  every: ${callbacks.resets.every}
  after: ${callbacks.resets.after}
gamma:
  start: 0.97
  end: 0.997
  shape: geometric
  over: ${n_step.over}
  every: ${callbacks.resets.every}
  after: ${callbacks.resets.after}
preset:
  impala_width: 4
  target_tau: 0.005
