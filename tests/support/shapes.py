"""Networks and settings for tests of the fit loop, which have no project. Needs only torch and NumPy."""

from adloom.features.rows import Field
from adloom.trainers.models.shape import Shape
from adloom.trainers.settings import ResolvedArchitecture, ResolvedTraining


def shape_of(backbone, dim, *, buckets=(), categorical=(), lists=(), labels=1, **architecture):
    """`buckets` has a count for each numeric field, and `categorical` and `lists` the size of each field's table."""
    numeric = {f"number{index}": count for index, count in enumerate(buckets)}
    keys = {f"key{index}": size for index, size in enumerate(categorical)}
    bags = {f"list{index}": size for index, size in enumerate(lists)}
    defaults = {"wide_scale": 1.0, "buckets": 20, "min_count": 1}
    return Shape(
        architecture=ResolvedArchitecture(backbone=backbone, dim=dim, **defaults | architecture),
        fields=(
            *(Field(name, "numeric", None) for name in numeric),
            *(Field(name, "categorical", name) for name in keys),
            *(Field(name, "list", name) for name in bags),
        ),
        buckets=numeric,
        table_sizes=keys | bags,
        labels=labels,
    )


def training(**settings):
    """Plain Adam with no penalties, unless the settings say otherwise."""
    defaults = {"l2": 0.0, "numeric_l2": 0.0, "optimizer": "adam", "weight_decay": 0.0, "refit": False}
    return ResolvedTraining(**defaults | settings)
