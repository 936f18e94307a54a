"""Feature views in Feast, with adloom's own offline store, online store and engine plugged in."""
