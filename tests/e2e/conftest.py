pytest_plugins = ["cluster_fixtures", "s3"]
