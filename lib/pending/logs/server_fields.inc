const char *log_archive_url;
