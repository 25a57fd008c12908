_target_: dqn.returns.NStep
