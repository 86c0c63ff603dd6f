    struct lattice__site_scripts_config {
        const char **scripts;
        uint64_t timeout_ms;
    } prologue, epilogue;
    struct {
        const char *dir;
        bool is_tmpfs, is_tmpdir;
    } scratch;
    bool allows_users_uenvs;
    struct lattice__containers_config {
        const char *runtime, *program;
        const char **options, **mounts, **hooks;
        uint64_t timeout_ms;
    } containers;
