# @package _global_
defaults:
  - override /target: online
  - override /optimizer: adam
  # Its λ-returns run on through exploring actions, so held ones would bias them badly.
  - override /exploration: epsilon_greedy

learner:
  _target_: dqn.learners.PQNLearner
  rollout_steps: ${oc.select:preset.rollout_steps,1024}
  lambda_: ${oc.select:preset.lambda,0.8}
network:
  _target_: dqn.networks.QNetwork
encoder:
  _target_: dqn.networks.Encoder
  rescale: auto
  images: auto
  boards: auto

total_steps: 500_000
num_envs: 32
batch_size: 128
steps_per_update: 32 # so 4 epochs
warmup_steps: 0
n_step: 1
dead_moves: false
