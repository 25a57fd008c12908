# @package _global_
hindsight:
  _target_: dqn.replay.Hindsight
  share: 0.8
  goal_ends: auto
# Nearer 1, a step towards the goal gains less than the errors that the best of many actions picks up.
gamma: 0.95
# The later actions of a return were chosen for another goal.
n_step: 1
preset:
  hidden: [256] # one wide layer learns what the gaps mean in a third of the updates
