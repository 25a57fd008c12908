# @package _global_
total_steps: 300_000
num_envs: 128
batch_size: 256
steps_per_update: 128
lr: 4e-3
# With no replay, only exploration keeps falls in the data once the pole stays up.
preset: {hidden: [64, 64], rollout_steps: 4096, lambda: 0.95, epsilon_end: 0.3}
