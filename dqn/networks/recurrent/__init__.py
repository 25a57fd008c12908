"""What a network with a memory has between its torso and its head."""
