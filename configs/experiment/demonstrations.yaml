# @package _global_
# DQfD: learns from logged data first, and then from that data and its own play together.
defaults:
  - override /data: logged
  - override /env: none
  - override /learner: deep
  # Good play soon fills the replay, and leaves the poor actions' values to drift. This rule widens
  # the gaps between actions, so that a drift does not reorder them.
  - override /target: munchausen

demonstrations:
  _target_: dqn.replay.demonstrations.Demonstrations
  pretrain_steps: auto
  share: 0.25
losses:
  margin:
    _target_: dqn.objectives.margin.Margin
    weight: 1.0
    margin: 0.8
preset:
  epsilon_start: 0.1
