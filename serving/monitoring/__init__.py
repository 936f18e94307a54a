"""What the replicas' counts and the prediction log say about each model."""
