_target_: dqn.returns.SmoothEndings
