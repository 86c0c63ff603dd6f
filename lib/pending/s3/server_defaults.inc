.archive_interval_ms = HOUR_MS,
