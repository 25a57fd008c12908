# @package _global_
# Rainbow's six ingredients in a small network, for envs of CartPole's size.
defaults:
  - override /learner: deep
  - override /torso: mlp
  - override /head: categorical
  - override /exploration: noisy
  - override /optimizer: adam
  - override /target_sync: periodic
  - override /replay: prioritized
  - override /target: double

total_steps: 128_000
num_envs: 32
batch_size: 128
steps_per_update: 32
warmup_steps: 1000
n_step: 10
cut_returns: false
gamma: 0.99
dead_moves: false
lr: 2e-3
lr_schedule: {start: 1.0, end: 0.0, over: 100%, after: 0}
max_grad_norm: 10.0
dueling: mean
stream_hidden: 0
preset:
  hidden: [64, 64]
  layer_norm: true
  atoms: 51
  sigma: 0.5
  noisy_epsilon_start: 0.0
  capacity: 100_000
  alpha: 0.5
  beta_end: 1.0
  adam_eps: 1e-8
  target_period: 1000
  # For exploration=epsilon_greedy.
  epsilon_end: 0.02
  epsilon_over: 20%
