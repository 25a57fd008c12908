_target_: dqn.replay.Recent
