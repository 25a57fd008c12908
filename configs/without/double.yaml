# @package _global_
defaults:
  - override /target: network
