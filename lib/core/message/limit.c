#include "core/message/limit.h"

#include <string.h>
#include <sys/resource.h>

/* Locked memory is not here: RDMA needs all that the node allows, whatever the submitter had. */
const struct lattice__limit lattice__limits[] = {
    { "as", RLIMIT_AS },       { "core", RLIMIT_CORE },
    { "cpu", RLIMIT_CPU },     { "data", RLIMIT_DATA },
    { "fsize", RLIMIT_FSIZE }, { "nofile", RLIMIT_NOFILE },
    { "nproc", RLIMIT_NPROC }, { "rss", RLIMIT_RSS },
    { "stack", RLIMIT_STACK }, { NULL },
};

int lattice__limit_resource(const char *name)
{
    for (const struct lattice__limit *limit = lattice__limits; limit->name; limit++) {
        if (strcmp(limit->name, name) == 0)
            return limit->resource;
    }
    return -1;
}
