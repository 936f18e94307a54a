"""Ray, Ray Serve and Prefect's server, kept in a host process that cannot outlive its owner."""
