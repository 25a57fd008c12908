# @package _global_
defaults:
  - override /head: scalar
