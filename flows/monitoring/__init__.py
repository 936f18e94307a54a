"""Watching what is served: drift, live quality and age, and the alerts that they and the runs raise."""
