# @package _global_
hindsight: null
