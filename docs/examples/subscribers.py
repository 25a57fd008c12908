"""A simulated subscription business. No real customer is behind any of these numbers.

python subscribers.py          writes subscribers.csv, a log of what the staff did
python subscribers.py RUN      plays a run's policy, which a real business could not do for free
"""

import csv
import random
import sys
from pathlib import Path

ACTIONS = {"wait": 0, "call": 4, "discount": 8}  # and what each costs
FEES = {"basic": 10, "premium": 25}
MONTHS = 36  # for which the log follows a customer


def new_customer():
    return {"plan": random.choice(list(FEES)), "visits": random.randint(2, 12), "tickets": 0}


def month(customer, action):
    """The profit, whether the customer leaves, and the customer a month later."""
    plan, visits, tickets = customer["plan"], customer["visits"], customer["tickets"]
    risk = 0.04 + 0.03 * max(0, 6 - visits) + 0.06 * tickets
    visits += random.choice([-2, -1, 0, 1]) + 3 * (action == "discount")
    tickets = (0 if action == "call" else tickets) + (random.random() < 0.2)
    later = {"plan": plan, "visits": min(max(visits, 0), 12), "tickets": min(tickets, 4)}
    return FEES[plan] - ACTIONS[action], random.random() < risk, later


def staff(customer):
    """They mostly wait, and act now and then whatever the customer's state."""
    return random.choices(list(ACTIONS), [0.7, 0.15, 0.15])[0]


def write_log(customers=5000):
    with Path("subscribers.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["customer", *new_customer(), "action", "profit", "left", "truncated"])
        for number in range(customers):
            customer = new_customer()
            for months in range(1, MONTHS + 1):
                profit, left, later = month(customer, action := staff(customer))
                cut_short = months == MONTHS and not left
                table.writerow([number, *customer.values(), action, profit, left, cut_short])
                customer = later
                if left:
                    break


def true_value(choose, customers=20_000, gamma=0.99):
    """The mean discounted profit of a new customer."""
    total, known = 0.0, {}
    for _ in range(customers):
        customer, weight, left = new_customer(), 1.0, False
        while not left:
            if (state := tuple(customer.values())) not in known:
                known[state] = choose(customer)
            profit, left, customer = month(customer, known[state])
            total, weight = total + weight * profit, weight * gamma
    return total / customers


if __name__ == "__main__":
    random.seed(0)
    if len(sys.argv) == 1:
        write_log()
    else:
        import dqn

        print(f"true value: {true_value(dqn.load(sys.argv[1]).act):.1f}")
