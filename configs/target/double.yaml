_target_: dqn.targets.Double
