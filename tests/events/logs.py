"""Generated event logs."""

import numpy as np
import pandas as pd

END = pd.Timestamp("2026-06-30")


def make_orders(customer_count=300, seed=0, mean_events=25):
    """Even customers buy toys cheaply in the morning, and odd ones books dearly at night."""
    rng = np.random.default_rng(seed)
    customers = np.repeat(np.arange(customer_count), 2 + rng.poisson(mean_events, customer_count))
    segments, size = customers % 2, len(customers)
    hours = 8 + 12 * segments + rng.normal(0, 1.5, size).clip(-3, 3)
    favourites = np.where(segments, "it's {books}", "toys")
    return pd.DataFrame(
        {
            "customer": customers,
            "time": END - pd.to_timedelta(rng.integers(1, 400, size) * 24 - hours.round(), "h"),
            "order_id": 500_000 + rng.permutation(size),
            "amount": rng.lognormal(2 + segments, 0.6).round(2),
            "department": np.where(
                rng.random(size) < 0.6, favourites, rng.choice(["food", "toys", "tools"], size)
            ),
            "region": np.array(["north", "south", "west"])[customers % 3],
            "churned": customers % 10 == 1,
        }
    )
