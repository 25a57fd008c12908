"""`pytest --quick`, which keeps the suite within ten minutes on two slow cores."""

import random
from collections import defaultdict


def left_out(items):
    """All but a third of each slow test's cases, which are the same in every process and run."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow"):
            cases[item.nodeid.partition("[")[0]].append(item)
    # Every third case would often have the same value of one parameter.
    return [
        item
        for name, own in cases.items()
        for item in random.Random(name).sample(own, len(own) - round(len(own) / 3))
    ]
