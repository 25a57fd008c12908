# @package _global_
# Plain Q-learning, which overrates the actions that the data lacks.
action_filter: null
