LATTICE__S3_SETTINGS,
{ "ledger.archive", AS(TEXT, archive_url) },
{ "ledger.archive_interval", AS(DURATION, archive_interval_ms), .least = 100 },
