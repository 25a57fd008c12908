# @package _global_
# Schaul et al., 2016: the proportional variant.
defaults:
  - double_dqn
  - override /replay: prioritized

lr: 6.25e-5
preset:
  rmsprop_eps: 6.103515625e-7 # 0.01 / 32² / 16
  clip_weighted: true
