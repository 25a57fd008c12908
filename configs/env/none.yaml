# @package _global_
env:
  _target_: dqn.envs.none.NoEnv
