#include <lattice/compat.h>

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/memory.h"
#include "system/os/file.h"

/* As in a build directory, and as installed. */
static const char *const places[] = { "slurm", "../libexec/lattice/slurm" };

lattice_status lattice_compat_dup_directory(const char *program_dir, char **directory,
                                            lattice_error *error)
{
    char programs[PATH_MAX], found[PATH_MAX];
    if (!realpath(program_dir ? program_dir : "/proc/self/exe", programs))
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "cannot find Lattice's programs");
    if (!program_dir)
        *strrchr(programs, '/') = '\0';
    for (size_t i = 0; i < ARRAY_LENGTH(places); i++) {
        if (realpath(lattice__path_join(programs, places[i]).text, found) &&
            access(lattice__path_join(found, "srun").text, X_OK) == 0) {
            *directory = lattice__strdup(found);
            return *directory ? LATTICE_OK : lattice__fail_nomem(error);
        }
    }
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Install Lattice whole, with ./dev install.",
                         "Slurm's commands are in neither %s/%s nor %s/%s", programs, places[0],
                         programs, places[1]);
}
