# @package _global_
# Mnih et al., 2015, as in DeepMind's DQN Zoo. The other published Atari agents descend from this
# file, so it sets everything that they depend on, whatever the tuned defaults are.
defaults:
  - override /env: atari
  - override /learner: deep
  - override /torso: nature
  - override /head: scalar
  - override /exploration: epsilon_greedy
  - override /optimizer: nature_rmsprop
  - override /augmentation: none
  - override /target_sync: periodic
  - override /replay: uniform
  - override /target: network

total_steps: 50_000_000
num_envs: 16
batch_size: 32
steps_per_update: 4
warmup_steps: 50_000
n_step: 1
cut_returns: false
gamma: 0.99
clip_rewards: true
scale_inputs: false
scale_values: false
lr: 2.5e-4
lr_schedule: {start: 1.0, end: 1.0, over: 100%, after: 0}
max_grad_norm: null
precision: float32
dueling: none
# The dense layer belongs to the readout, where dueling doubles it and noisy nets make it noisy.
stream_hidden: 512
eval: {every: 1_000_000, epsilon: 0.05}

preset:
  protocol: classic
  hidden: []
  layer_norm: false
  standardize: false
  loss: huber
  capacity: 1_000_000
  target_period: 10_000
  epsilon_start: 1.0
  epsilon_end: 0.1
  epsilon_over: 1_000_000
  epsilon_after: ${warmup_steps}
  rmsprop_eps: 9.765625e-6 # 0.01 / 32²
  # For parts that a descendant or an override brings in.
  adam_eps: 3.125e-4 # 0.01 / 32
  alpha: 0.6
  beta_start: 0.4
  beta_end: 1.0
  uniform_share: 0.001
  atoms: 51
  quantiles: 201
  samples: 64
  eval_samples: null
  kappa: 1.0
  mean_weight: 0.0
  sigma: 0.1
  noisy_epsilon_start: 0.0
  noise_per_batch: true
