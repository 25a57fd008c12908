# @package _global_
defaults:
  - override /exploration: epsilon_greedy
  - override /optimizer: adam

env:
  _target_: dqn.envs.AtariEnv
  game: pong
  protocol: ${oc.select:preset.protocol,sticky}
  noop_max: ${oc.select:preset.noop_max,null}
  auto_fire: ${oc.select:preset.auto_fire,false}
  full_action_space: false
  max_episode_steps: 27_000
  screen_size: 84
  threads: 0
  workers: auto
  reseed_after: 10_000
  terminal_on_life_loss: false
# Clipped rewards and bytes have known scales, and every published score rests on them.
clip_rewards: true
scale_inputs: false
scale_values: false
cut_returns: false
log_every: 10_000
eval: {episodes: 10, final_episodes: 10, num_envs: 10, epsilon: 0.001}
preset: {low: -10, high: 10, loss: huber, mean_weight: 0.0}
