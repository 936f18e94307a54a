"""Says what a column's name suggests: the label, an id, a time or a row number."""

import re

_LABEL_NAMES = ("click", "clicked", "is_click", "label", "labels", "segments", "target", "y")  # the likeliest first

# In an ad log, a whole number under one of these names says which one, and not how many.
_THINGS = frozenset({
    "account", "ad", "adgroup", "adset", "adslot", "advertiser", "agent", "app", "asn", "banner", "brand", "browser",
    "campaign", "carrier", "cat", "cate", "category", "channel", "city", "client", "cookie", "country", "creative",
    "customer", "device", "dma", "domain", "exchange", "geo", "ip", "isp", "item", "language", "lineitem", "make",
    "merchant", "model", "network", "os", "placement", "platform", "product", "province", "publisher", "region",
    "seller", "session", "shop", "site", "sku", "slot", "state", "store", "user", "visitor", "zone",
})  # fmt: skip
_ID_WORDS = frozenset({"id", "key", "code", "zip", "zipcode", "postcode", "uuid", "guid", "hash", "type", "version"})
_AMOUNT_WORDS = frozenset({"n", "num", "count", "total", "sum", "avg", "mean", "per", "by", "on", "in", "since"})
_WORDS_ENDING_IN_ID = re.compile(r"(bid|paid|valid|grid|rapid|liquid|solid|void|hybrid|android|covid)$|^(mid|kid)$")

TIME_NAME = re.compile(r"(?i:(^|[_. -])(date|datetime|day|dt|time|timestamp|ts|t)$|_at$)|[a-z](Date|Time|At)$")
# What pandas and Dask call an index that they save. The first choice is the empty name.
INDEX_NAME = re.compile(r"|Unnamed: .*|__index_level_\d+__|__null_dask_index__")
ROW_NUMBER_NAME = re.compile(r"(?i)index|level_0|row|row_?(n|nr|num|number)|\.\.\.1|_c0")


def likely_label(names: list[str]) -> str | None:
    """Find the column whose name is the likeliest for a label, if any has such a name."""
    return next((name for label_name in _LABEL_NAMES for name in names if name.lower() == label_name), None)


def is_id_name(name: str) -> bool:
    """Say whether a name is like `user_id`, `userid`, `StockCode` or `app`, and unlike `bid` or `clicks_per_user`."""
    without_camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    words = re.findall(r"[a-z]+", without_camel_case)
    if not words:
        return False
    last = words[-1]
    if last in _ID_WORDS or words[0] == "id" or (last == "no" and len(words) > 1):
        return True
    if last.endswith("id"):
        return last.removesuffix("id") in _THINGS or not _WORDS_ENDING_IN_ID.search(last)
    return last in _THINGS and not _AMOUNT_WORDS.intersection(words)
