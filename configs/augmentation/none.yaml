# @package _global_
augmentation: null
