# @package _global_
# A move is cheap, and it takes many games to meet the positions of a full board.
total_steps: 3_000_000
batch_size: 256
n_step: 4
preset:
  full_stride: 128
  updates_per_target: 32
  hidden: [256, 128]
  layer_norm: false
  capacity: 1_000_000
  epsilon_end: 0.4
