# @package _global_
# The whole agent, to compare the others with.
{}
