    struct {
        const char *dir;
        const char **site_reads, **site_writes;
        uint64_t streams;
    } staging;
