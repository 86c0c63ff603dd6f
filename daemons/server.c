#include <malloc.h>
#include <sys/resource.h>

#include "service_main.h"

int main(int argc, char **argv)
{
    static const struct service_program program = {
        "lattice-server",
        "Keeps a Lattice cluster's state, schedules its jobs and serves its API.",
        "/etc/lattice/server.yaml",
        lattice_server_new,
        .is_server = true,
    };
    /* Each agent and each waiting client takes a descriptor. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
#ifdef M_MMAP_THRESHOLD
    /* glibc would raise this as snapshots are freed, and then keep their memory. */
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 8 << 20);
#endif
    return service_main(&program, argc, argv);
}
