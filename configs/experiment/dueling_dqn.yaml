# @package _global_
# Wang et al., 2016.
defaults:
  - double_dqn

dueling: mean
lr: 6.25e-5
max_grad_norm: 10.0
