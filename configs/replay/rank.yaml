_target_: dqn.replay.Rank
capacity: ${oc.select:preset.capacity,auto}
alpha: 0.7
beta: {start: 0.5, end: 1.0, over: 100%, after: 0}
refresh: 0.01
