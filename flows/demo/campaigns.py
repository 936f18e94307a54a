"""What makes a simulated market change from day to day: ads launch and end, their appeal drifts, and users tire."""

import numpy as np

MEAN_DAYS_LIVE = 5
APPEAL_SPREAD = 0.5  # between ads, in logits
DRIFT_PER_DAY = 0.12  # the spread of one day's change in an ad's appeal, in logits
FATIGUE = 0.35  # logits lost for each doubling of the times that a user has lately seen an ad
FATIGUE_DAYS = 4  # for how long a user remembers an ad


class Campaigns:
    """Short-lived ads, numbered from 0. Times are in days since the first day began."""

    def __init__(self, new_per_day: int, days: int, seed: int) -> None:
        random = np.random.default_rng([seed, 1 << 21])
        lead = 3 * MEAN_DAYS_LIVE  # some are already running on the first day
        count = new_per_day * (lead + days)
        self.launch = np.sort(random.uniform(-lead, days, count))
        self.end = self.launch + random.gamma(4, MEAN_DAYS_LIVE / 4, count)
        self.budget = random.lognormal(0, 0.5, count)
        appeal = random.normal(0, APPEAL_SPREAD, (count, 1))
        drift = random.normal(0, DRIFT_PER_DAY, (count, days)).cumsum(axis=1)
        launch_day = self.launch.clip(min=0).astype(int)
        self.appeal = appeal + drift - drift[np.arange(count), launch_day, None]  # (ads, days)

    def __len__(self) -> int:
        return len(self.launch)

    def choose(self, times: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw an ad for each time, by budget, among those that are live at the start of that hour."""
        hours = np.floor(times * 24)
        ads = np.empty(len(times), int)
        for hour in np.unique(hours):
            is_live = (self.launch <= hour / 24) & (hour / 24 < self.end)
            shares = self.budget * is_live
            rows = hours == hour
            ads[rows] = random.choice(len(self), rows.sum(), p=shares / shares.sum())
        return ads


def fatigue(pairs: np.ndarray, earlier_pairs: np.ndarray) -> np.ndarray:
    """Give the logits that each row loses. A pair is one number for a user and an ad."""
    earlier = np.sort(earlier_pairs)
    times_seen = np.searchsorted(earlier, pairs, "right") - np.searchsorted(earlier, pairs, "left")
    return FATIGUE * np.log2(1 + times_seen)
