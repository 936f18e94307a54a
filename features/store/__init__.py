"""The feature store: Feast, with adloom's own offline store, online store and engine plugged in.

A view's source is checked and copied into a snapshot (`snapshots`). `repository` registers the view with Feast, which
joins it to training rows through `feast_offline`, and materializes it through `feast_online`. Serving reads the
materialized rows with `lookup`, and needs no Feast for that.
"""
