"""Several agents that cooperate, as one env whose action has dimensions for each of them."""
