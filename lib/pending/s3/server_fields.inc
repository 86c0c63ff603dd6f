struct lattice__s3_config s3;
const char *archive_url;
uint64_t archive_interval_ms;
