# @package _global_
dueling: none
