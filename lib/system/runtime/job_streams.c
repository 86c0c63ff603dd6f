#include "system/runtime/job_streams.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "system/os/file.h"
#include "system/runtime/identity.h"

static lattice_status open_as(int target, const char *path, int flags, lattice_error *error)
{
    OWNED(close) int fd = open(path, flags | O_NOCTTY | O_CLOEXEC, 0666);
    if (fd < 0 || dup2(fd, target) < 0)
        return lattice__fail_errno(error, errno, "", "cannot open the %s file %s",
                                   target == STDIN_FILENO ? "input" : "output", path);
    return LATTICE_OK;
}

lattice_status lattice__job_mute_streams(lattice_error *error)
{
    TRY(open_as(STDIN_FILENO, "/dev/null", O_RDWR, error));
    dup2(STDIN_FILENO, STDOUT_FILENO);
    dup2(STDIN_FILENO, STDERR_FILENO);
    return LATTICE_OK;
}

lattice_status lattice__job_open_outputs(const PB(Launch) *launch, lattice_error *error)
{
    int flags = O_WRONLY | O_CREAT | O_APPEND | (launch->append ? 0 : O_TRUNC);
    TRY(open_as(STDOUT_FILENO, launch->output, flags, error));
    dup2(STDOUT_FILENO, STDERR_FILENO);
    if (strcmp(launch->error_output, launch->output) == 0)
        return LATTICE_OK;
    return open_as(STDERR_FILENO, launch->error_output, flags, error);
}

lattice_status lattice__job_open_input(const PB(Launch) *launch, lattice_error *error)
{
    return *launch->input ? open_as(STDIN_FILENO, launch->input, O_RDONLY, error) : LATTICE_OK;
}

bool lattice__job_note(const PB(Launch) *launch, const char *note)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid > 0;
    close_range(0, ~0U, 0);
    if (lattice__become(launch->identity, NULL) == LATTICE_OK)
        dprintf(open(launch->error_output, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY),
                "lattice: %s\n", note);
    _exit(EXIT_SUCCESS);
}
