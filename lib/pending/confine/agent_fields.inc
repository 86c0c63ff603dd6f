    struct {
        const char *cpus, *memory, *processes, *devices, *gpu_memory;
        const char **device_files, **clear_command;
        uint64_t reserved_bytes, swap_millionths, most_processes, clear_timeout_ms;
        bool pins_cpus;
    } confine;
