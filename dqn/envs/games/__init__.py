"""Games of two players who take turns."""
