"""Plans the work from concrete values, and hands it to devices or a cluster in shards."""
