# @package _global_
total_steps: 800_000
num_envs: 128
# Its returns run on through random moves, and self-play makes many.
preset: {hidden: [256, 128], rollout_steps: 4096, lambda: 0.3}
