"""What every layer may use: errors, argument checks, and facts about the machine."""
