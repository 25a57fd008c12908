# @package _global_
defaults:
  - gym

env:
  id: Acrobot-v1
