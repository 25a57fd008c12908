"""`dqn.Agent`: acting and learning inside a program that owns the loop."""
