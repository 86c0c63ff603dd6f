    struct {
        const char **registries;
        const char *default_registry, *uenv, *credentials, *ca;
        uint64_t max_size_bytes, timeout_ms, tries, parallel_pulls;
    } images;
    struct {
        const char *dir;
        uint64_t size_bytes, high_millionths, low_millionths;
        uint64_t min_free_bytes; /* UINT64_MAX: by the disk's size. */
        uint64_t full_timeout_ms, verify_period_ms;
    } cache;
