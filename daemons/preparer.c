#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <lattice/supervisor.h>

#include "program.h"

enum {
    REPORT_FD = 3
};

int main(int argc, char **argv)
{
    struct stat report;
    if (argc == 1 && fstat(REPORT_FD, &report) == 0 && S_ISSOCK(report.st_mode)) {
        lattice_supervisor_prepare();
        /* It may be among a user's mounts by now, where no exit handler should look for a file. */
        _exit(EXIT_SUCCESS);
    }
    return introduce("lattice-preparer", "makes one job's mounts. lattice-supervisor starts it.",
                     argc, argv);
}
