"""The forms that action values take beyond a flat list: factored, candidates, and a team's."""
