# @package _global_
defaults:
  - override /replay: uniform
