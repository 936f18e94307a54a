"""Settings, errors, storage, the registry and the start of Ray: what every other folder stands on."""
