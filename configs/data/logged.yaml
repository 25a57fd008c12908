# @package _global_
data:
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
# Here, and not in the experiment, so that an env with a discount of its own keeps that.
gamma: 0.99
