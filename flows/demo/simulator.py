"""A seeded, simulated ad market. It knows each true probability, so a model can be held to the best possible AUC."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from ...trainers.metrics.probability import sigmoid
from .campaigns import FATIGUE_DAYS, Campaigns, fatigue

START = datetime(2026, 6, 1, tzinfo=UTC)
DAYS = 14
CAMPAIGN_SHARE = 0.3  # of the example project's impressions
TOPICS = np.array(["auto", "travel", "finance", "fashion", "games", "food", "sport", "home"])
SEGMENTS = np.array([*TOPICS, "luxury", "students", "parents", "bargains"])
COUNTRIES = np.array(["US", "DE", "FR", "BR", "JP", "IN"])
SLOTS = np.array(["top", "side", "feed"])
DEVICES = np.array(["phone", "desktop", "tablet"])
_DAY_US = 86_400 * 10**6


@dataclass(frozen=True)
class Profiles:
    """What users are like at one moment."""

    age: np.ndarray
    income: np.ndarray
    visits: np.ndarray
    country: np.ndarray
    interest: np.ndarray


@dataclass(frozen=True)
class Showings:
    """Who was shown what and when, for each impression of a day."""

    time: np.ndarray  # in microseconds since the first day began
    user: np.ndarray
    ad: np.ndarray


class Market:
    """Users and ads over some days.

    Every user has a profile from before the first day, and a new interest from some moment after it. There are `ads`
    that run throughout and never change. A `campaign_share` of the impressions goes to campaigns, which come and go.
    """

    def __init__(
        self,
        users: int,
        ads: int,
        seed: int = 0,
        *,
        days: int = DAYS,
        campaign_share: float = 0.0,
        campaigns_per_day: int = 12,
    ) -> None:
        self.seed = seed
        self.days = days
        random = np.random.default_rng(seed)
        self.age = random.integers(18, 76, users)
        self.income = np.round(random.lognormal(10.3 + 0.5 * np.sin((self.age - 18) / 57 * np.pi), 0.5), -2)
        self.visits = random.negative_binomial(1, 0.1, users)
        self.country = random.integers(len(COUNTRIES), size=users)
        self.interests = random.integers(len(TOPICS), size=(2, users))  # before and after the change
        self.changed_at = random.integers(3 * days * _DAY_US, size=users)  # a third change within the days simulated

        self.standing_ads = ads
        self.campaign_share = campaign_share
        self.campaigns = Campaigns(campaigns_per_day if campaign_share else 0, days, seed)
        self.category = random.integers(len(TOPICS), size=ads + len(self.campaigns))
        self.price = np.round(random.lognormal(3.5, 1, len(self.category)), 2)
        self.appeal = random.normal(0, 0.5, ads)  # it is in no table, so only the ad's id can tell it
        self.local_taste = random.normal(0, 0.4, (len(COUNTRIES), len(SEGMENTS)))
        self.layout = random.normal(0, 0.3, (len(SLOTS), len(DEVICES))) + np.array([[0.5], [-0.5], [0]])

    def profiles(self, user: np.ndarray, time: np.ndarray) -> Profiles:
        interest = self.interests[(time >= self.changed_at[user]).astype(int), user]
        return Profiles(self.age[user], self.income[user], self.visits[user], self.country[user], interest)

    def users(self) -> pl.DataFrame:
        changed = np.flatnonzero(self.changed_at < self.days * _DAY_US)
        user = np.concatenate([np.arange(len(self.age)), changed])
        time = np.concatenate([np.full(len(self.age), -_DAY_US), self.changed_at[changed]])
        who = self.profiles(user, time)
        income = pl.Series(np.where(user % 20 == 7, np.nan, who.income)).fill_nan(None)  # some never say
        return pl.DataFrame(
            {
                "user_id": user,
                "updated_at": _instants(time),
                "age": who.age,
                "income": income,
                "visits": who.visits,
                "country": COUNTRIES[who.country],
                "interest": TOPICS[who.interest],
            }
        )

    def ads(self) -> pl.DataFrame:
        return pl.DataFrame(
            {"ad_id": _ad_ids(np.arange(len(self.price))), "category": TOPICS[self.category], "price": self.price}
        )

    def impressions(self, day: int, rows: int) -> tuple[pl.DataFrame, np.ndarray]:
        """Give one day's log, and each row's true click probability."""
        random = np.random.default_rng([self.seed, day])
        shown = self._showings(day, rows, random)
        time, user, ad = shown.time, shown.user, shown.ad
        slot, device = random.integers(3, size=(2, rows))
        bid = np.round(random.lognormal(-0.5, 0.6, rows), 2)
        who = self.profiles(user, time)
        probability = sigmoid(
            -2.9
            + self._appeal(day, shown)
            + self.layout[slot, device]
            + self.local_taste[who.country, self.category[ad]]
            + 1.3 * (who.interest == self.category[ad])
            + 0.9 * np.exp(-(((who.age - 24) / 6) ** 2))
            + 0.7 * (who.age > 60)
            + 0.5 * np.sin(1.5 * np.log1p(who.visits))
            + 0.5 * np.tanh(2 * bid - 1)
            + 0.5 * np.tanh((np.log(who.income) - 10.6) * (np.log(self.price[ad]) - 3.5) * 2)
        )
        log = {
            "shown_at": _instants(time),
            "user_id": user,
            "ad_id": _ad_ids(ad),
            "slot": SLOTS[slot],
            "device": DEVICES[device],
        }
        clicked = (random.random(rows) < probability).astype(np.int8)
        return pl.DataFrame(log | {"bid": bid, "clicked": clicked}), probability

    def _showings(self, day: int, rows: int, random: np.random.Generator) -> Showings:
        time = day * _DAY_US + np.sort(random.integers(_DAY_US, size=rows))
        user = (random.random(rows) ** 1.5 * len(self.age)).astype(int)  # the power makes some more common
        ad = (random.random(rows) ** 1.5 * self.standing_ads).astype(int)
        if self.campaign_share:
            is_campaign = random.random(rows) < self.campaign_share
            ad[is_campaign] = self.standing_ads + self.campaigns.choose(time[is_campaign] / _DAY_US, random)
        return Showings(time, user, ad)

    def _appeal(self, day: int, shown: Showings) -> np.ndarray:
        """Give each impression's logits that come from its ad's id, and from how often its user has seen that ad."""
        if not self.campaign_share:
            return self.appeal[shown.ad]
        ads = len(self.category)
        earlier_pairs = [np.zeros(0, int)]
        for earlier_day in range(max(0, day - FATIGUE_DAYS), day):
            # The same seed draws that day's showings again, so that no day needs to be kept.
            earlier = self._showings(earlier_day, len(shown.ad), np.random.default_rng([self.seed, earlier_day]))
            earlier_pairs.append(earlier.user * ads + earlier.ad)
        loss = fatigue(shown.user * ads + shown.ad, np.concatenate(earlier_pairs))
        appeal = np.concatenate([self.appeal, self.campaigns.appeal[:, day]])
        return appeal[shown.ad] - loss * (shown.ad >= self.standing_ads)

    def memberships(self) -> tuple[pl.DataFrame, np.ndarray]:
        """Each user's segments at one moment, and the true (users, segments) probabilities."""
        random = np.random.default_rng([self.seed, 1 << 20])
        user = random.permutation(len(self.age))
        time = np.sort(random.integers(self.days * _DAY_US, size=len(self.age)))
        who = self.profiles(user, time)
        wealth = np.log(who.income) - 10.6
        logits = -2.6 + self.local_taste[who.country]
        logits[np.arange(len(user)), who.interest] += 2 + 0.6 * np.log1p(who.visits)
        logits[:, len(TOPICS) :] += np.column_stack(
            [
                2.5 * np.maximum(wealth, -0.3) + 2 * wealth * (TOPICS[who.interest] == "fashion"),
                4 * (who.age < 26) - 1,
                3.5 * np.exp(-(((who.age - 39) / 8) ** 2)) - 1,
                -2 * wealth + 0.8 * np.sin(np.log1p(who.visits) * 2),
            ]
        )
        probability = sigmoid(logits)
        member, segment = np.nonzero(random.random(probability.shape) < probability)
        lists = pl.DataFrame({"row": member, "segments": SEGMENTS[segment]}).group_by("row").agg("segments")
        table = pl.DataFrame({"row": np.arange(len(user)), "user_id": user, "as_of": _instants(time)})
        table = table.join(lists, on="row", how="left", maintain_order="left").drop("row")
        return table.with_columns(pl.col("segments").fill_null([])), probability


def simulate(folder: Path, impressions: int, seed: int = 0) -> None:
    """Write the sources that the example project names. One day is in memory at a time."""
    market = Market(
        users=max(1000, impressions // 10),
        ads=max(20, round(impressions**0.5 / 2)),
        seed=seed,
        campaign_share=CAMPAIGN_SHARE,
    )
    for name in ("impressions", "truth"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    market.users().write_parquet(folder / "users.parquet")
    market.ads().write_parquet(folder / "ads.parquet")
    memberships, probability = market.memberships()
    memberships.write_parquet(folder / "memberships.parquet")
    pl.DataFrame(probability, list(SEGMENTS)).write_parquet(folder / "truth" / "memberships.parquet")
    for day in range(DAYS):
        log, probability = market.impressions(day, (impressions + day) // DAYS)
        name = f"{START + timedelta(days=day):%Y-%m-%d}.parquet"
        log.write_parquet(folder / "impressions" / name)
        pl.DataFrame({"probability": probability}).write_parquet(folder / "truth" / f"impressions-{name}")


def _instants(microseconds: np.ndarray) -> pl.Series:
    return (pl.Series(microseconds) + int(START.timestamp()) * 10**6).cast(pl.Datetime("us", "UTC"))


def _ad_ids(ad: np.ndarray) -> pl.Series:
    return "a" + pl.Series(ad + 1).cast(pl.String)
