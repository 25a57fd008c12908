# @package _global_
# Dabney et al., 2018a.
defaults:
  - c51
  - override /head: quantile

lr: 5e-5
