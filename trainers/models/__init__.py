"""The networks. They know nothing of files, devices or optimizers."""
