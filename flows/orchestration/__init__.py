"""All that speaks to Prefect: the flows, their deployments and their artifacts."""
