# @package _global_
# atari_cpu's agent on the whole screen, with a wider network. It has many envs and large batches, so
# that a GPU keeps up with all the emulator's threads.
defaults:
  - atari_cpu

# A seeded reset holds up every env, so it is made rare. The price is a slower resume.
env: {screen_size: 84, reseed_after: 30_000}
total_steps: 10_000_000
# One update for each step of the envs, which should be done before they are.
num_envs: 96
batch_size: 512
steps_per_update: 96
warmup_steps: 20_000
# A longer run can afford a longer horizon.
n_step: 4
gamma: 0.99
log_every: 50_000
eval: {every: 1_000_000}
preset:
  patch: 4
  stages: [[64, 1], [64, 1]]
  hidden: [512]
  muon_decay: 0.1
  capacity: 1_000_000
  target_tau: 0.05
  epsilon_over: 100_000
