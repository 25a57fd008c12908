# @package _global_
defaults:
  - override /target: online
  - override /replay: none
  - override /exploration: epsilon_greedy

learner:
  _target_: dqn.learners.TabularLearner
  visit_power: ${oc.select:preset.visit_power,0.0}
network:
  _target_: dqn.networks.Table
  initial: ${oc.select:preset.initial_value,0.0}
encoder:
  _target_: dqn.networks.StateIndex

# An update reads a few dozen numbers, which is less work than handing it to a GPU or a thread.
device: cpu
threads: 1
total_steps: 100_000
num_envs: 64
steps_per_update: 64
batch_size: 256
n_step: 1
gamma: 0.99
dead_moves: false
lr: 0.5
warmup_steps: 0
preset: {target_period: 256, epsilon_end: 0.2}
