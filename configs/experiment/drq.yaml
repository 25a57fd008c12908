# @package _global_
# Kostrikov et al., 2020, as DrQ(ε) in Dopamine.
defaults:
  - der
  - override /torso: nature
  - override /head: scalar
  - override /exploration: epsilon_greedy
  - override /augmentation: random_shift
  - override /replay: uniform

n_step: 10
max_grad_norm: null
stream_hidden: 0
preset:
  hidden: [512] # one layer, which the dueling streams share
  pad_same: true
  xavier: true
  target_period: 1
  intensity: 0.05
