# @package _global_
# Dabney et al., 2018b.
defaults:
  - qr_dqn
  - override /head: implicit

warmup_steps: 20_000
max_grad_norm: null
