# @package _global_
# Gallici et al., 2025, as in the authors' purejaxql.
defaults:
  - override /env: atari
  - override /learner: pqn
  - override /torso: nature
  - override /head: scalar
  - override /exploration: epsilon_greedy
  - override /optimizer: radam
  - override /augmentation: none
  - override /target: online

total_steps: 50_000_000
num_envs: 128
batch_size: 128
steps_per_update: 64 # 2 epochs of 32 batches
warmup_steps: 0
n_step: 1
gamma: 0.99
clip_rewards: true
scale_inputs: false
scale_values: false
lr: 2.5e-4
lr_schedule: {start: 1.0, end: 1.0, over: 100%, after: 0}
max_grad_norm: 10.0
precision: float32
dueling: none
stream_hidden: 0
eval: {every: 1_000_000, epsilon: 0.0}

preset:
  protocol: classic
  auto_fire: true
  hidden: [512]
  layer_norm: true
  standardize: false
  loss: squared
  rollout_steps: 4096 # 32 in each env
  lambda: 0.65
  epsilon_start: 1.0
  epsilon_end: 0.001
  epsilon_over: 10%
  epsilon_after: 0
  adam_eps: 1e-8
