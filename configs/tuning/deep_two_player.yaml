# @package _global_
total_steps: 800_000
batch_size: 256
n_step: 4
preset:
  full_stride: 64
  hidden: [256, 128]
  layer_norm: false
  target_period: 1000
  capacity: 300_000
