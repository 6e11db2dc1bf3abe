"""Record types that are passed between stages and persisted in the store."""
