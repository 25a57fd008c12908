"""An agent at play, with its action values drawn beside the game."""
