_target_: dqn.data.DataSet
source: ???
columns: {action: null, reward: null, terminated: null, truncated: null, episode: null, step: null,
  turn_passed: null, action_probability: null}
ignore: []
categories: []
keep: []
actions: []
unfinished: refuse
decimal: null
dates: null
encoding: null
