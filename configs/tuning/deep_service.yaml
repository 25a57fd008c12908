# @package _global_
# A service has few steps, noisy rewards, and no evaluation by which to pick its best weights. So
# the network is small, and the targets average over many updates.
steps_per_update: 24
batch_size: 128
n_step: 3
lr: 3e-3
preset:
  hidden: [64]
  target_period: 400
