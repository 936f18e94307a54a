"""Wide & Deep (Cheng et al., 2016): FNN beside a linear model."""

from . import fnn


class Backbone(fnn.Backbone):
    wide = True
