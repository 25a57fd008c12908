# @package _global_
memory:
  _target_: dqn.networks.GRU
  size: 64

# 8 sequences. With a memory, the `auto` of steps_per_update, lr and the target's period suits this.
batch_size: 512
preset:
  offline_batch: 256
  offline_lr: 4e-3
  by_repeats: false  # An observation that a log repeats may have another history each time.
