    struct {
        const char *archive_url;
        uint64_t store_bytes;
    } logs;
