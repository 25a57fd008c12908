_target_: dqn.targets.Online
