{ "logs.archive", AS(TEXT, log_archive_url) },
{ "program_dir", AS(TEXT, program_dir) },
