# @package _global_
defaults:
  - override /exploration: epsilon_greedy
