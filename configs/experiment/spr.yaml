# @package _global_
# Schwarzer et al., 2021, as in the SPR config of BBF's authors.
defaults:
  - der
  - override /torso: nature
  - override /augmentation: random_shift
  - override /target_sync: soft

steps_per_update: 0.5
warmup_steps: 2000
n_step: 10
max_grad_norm: null
stream_hidden: 0
shared_hidden: 512
torso: {min_max: true}
losses:
  spr: {_target_: dqn.objectives.SelfPrediction, steps: 5, weight: 5.0}
preset:
  pad_same: true
  xavier: true
  intensity: 0.05
  target_tau: 1.0
  capacity: 200_000
  beta_start: 0.5
  beta_end: 0.5
  sigma: 0.5
  noise_per_batch: false
  noisy_epsilon_start: 1.0
  epsilon_end: 0.0
  epsilon_over: 2001
