#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

int run_tool(struct cli *cli)
{
    static const char name[] = "lattice-tools";
    char path[PATH_MAX + sizeof(name)] = "";
    char *slash = readlink("/proc/self/exe", path, PATH_MAX - 1) > 0 ? strrchr(path, '/') : NULL;
    if (slash) {
        memcpy(slash + 1, name, sizeof(name));
        execv(path, cli->words);
    }
    die_saying("It must be installed beside `lattice`.", "cannot run %s: %s", slash ? path : name,
               strerror(errno));
}
