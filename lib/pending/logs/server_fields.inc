const char *log_archive_url, *program_dir;
