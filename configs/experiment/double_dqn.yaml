# @package _global_
# van Hasselt et al., 2016: the tuned variant.
defaults:
  - dqn
  - override /target: double

eval: {epsilon: 0.01}
preset: {target_period: 30_000, epsilon_end: 0.01}
