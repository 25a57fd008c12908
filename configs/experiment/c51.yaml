# @package _global_
# Bellemare et al., 2017. The support of ±10 is that of env=atari.
defaults:
  - dqn
  - override /head: categorical
  - override /optimizer: adam

max_grad_norm: 10.0
eval: {epsilon: 0.001}
preset: {epsilon_end: 0.01}
