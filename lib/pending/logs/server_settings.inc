{ "logs.archive", AS(TEXT, log_archive_url) },
