# @package _global_
# Learns from logged data alone. An env, if one is named, serves only to evaluate.
defaults:
  - override /data: logged
  - override /offline: cql
  - override /env: none
  - override /tuning: null
  - override /learner: deep
  - override /exploration: epsilon_greedy
  - override /optimizer: adam
  - override /returns: smooth_endings

# The shares of the episodes that are not learnt from: to choose the weights on, and to estimate on.
holdout: {choose: 0.1, estimate: 0.2}
total_steps: 400_000
batch_size: ${oc.select:preset.offline_batch,48}
lr: ${oc.select:preset.offline_lr,2e-3}
num_envs: 1
warmup_steps: 0
# A longer return would follow the logging policy, whose mistakes it would hold against an action.
n_step: 1
cut_returns: false
log_every: 10_000
eval: {every: 25%}
preset: {vector_hidden: [128, 128], full_stride: 24, updates_per_target: 8}
