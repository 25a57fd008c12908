# @package _global_
n_step: 1
