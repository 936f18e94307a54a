"""The scoring endpoints under /v1, and their OpenAPI document."""
