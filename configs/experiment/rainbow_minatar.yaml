# @package _global_
# Rainbow's six ingredients in MinAtar's default network, for `without` to take out.
defaults:
  - override /env: minatar
  - override /head: categorical
  - override /exploration: noisy
  - override /replay: prioritized
  - override /target: double

cut_returns: false
preset: {atoms: 21, noisy_epsilon_start: 0.0}
