# @package _global_
defaults:
  # The term below bends the values a little, and any other rule adds that up over the horizon.
  - override /target: munchausen

losses:
  cql:
    _target_: dqn.objectives.conservative.Conservative
    weight: 0.1
    temperature: 0.03
    by_repeats: ${oc.select:preset.by_repeats,true}
