#include "system/enclosure/container/tools.h"

#include <dirent.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "base/error.h"
#include "system/enclosure/calls.h"
#include "system/enclosure/filesystems.h"
#include "system/os/file.h"
#include "system/os/listing.h"

#define TOOLS LATTICE__CONTAINER_TOOLS
#define SLURM_PROGRAM "lattice-slurm"
#define RSH_PROGRAM "lattice-rsh"
#define BASH_ENV "bash_env.sh"

enum {
    MOST_LIBRARY_DIRECTORIES = 32,
    LARGEST_SCRIPT_BYTES = 64 << 10,
};

struct kit {
    struct lattice__container *container;
    int top; /* A tmpfs. */
    const char *directories[MOST_LIBRARY_DIRECTORIES];
    size_t directory_count;
    const char *loader; /* In the container. */
    struct lattice__buffer script;
};

/* Lattice's programs all use the libraries that this one does. */
static int note_library(struct dl_phdr_info *library, size_t size, void *userdata)
{
    (void)size;
    struct kit *kit = userdata;
    struct lattice__path path;
    if (*library->dlpi_name != '/' || !realpath(library->dlpi_name, path.text))
        return 0;
    char *slash = strrchr(path.text, '/');
    *slash = '\0';
    size_t i = 0;
    while (i < kit->directory_count && strcmp(kit->directories[i], path.text) != 0)
        i++;
    if (i == MOST_LIBRARY_DIRECTORIES)
        return 0;
    struct lattice__arena *arena = kit->container->arena;
    if (i == kit->directory_count)
        kit->directories[kit->directory_count++] = lattice__arena_strdup(arena, path.text);
    if (library->dlpi_addr == getauxval(AT_BASE))
        kit->loader = lattice__arena_format(arena, TOOLS "/lib%zu/%s", i, slash + 1);
    return arena->failed;
}

static bool put_file(const struct kit *kit, const char *path, const struct lattice__buffer *text)
{
    OWNED(close) int fd = openat(kit->top, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
    return fd >= 0 && lattice__write_all(fd, text->data, text->size);
}

static lattice_status fail_to_fill(lattice_error *error)
{
    return lattice__fail_errno(error, errno, "", "cannot fill the container's " TOOLS);
}

static lattice_status add_bind(const struct kit *kit, const char *source, const char *name,
                               bool is_directory, lattice_error *error)
{
    if (is_directory ? mkdirat(kit->top, name, 0755) : mknodat(kit->top, name, S_IFREG | 0644, 0))
        return fail_to_fill(error);
    int fd;
    TRY(lattice__bind_open(source, NULL, false, &fd, error));
    return lattice__container_keep(kit->container, fd,
                                   lattice__arena_format(kit->container->arena, TOOLS "/%s", name),
                                   false, error);
}

static lattice_status add_libraries(struct kit *kit, lattice_error *error)
{
    if (dl_iterate_phdr(note_library, kit) != 0)
        return lattice__fail_nomem(error);
    lattice__buffer_append_text(&kit->script, "#!/bin/sh\nexec ");
    if (kit->loader)
        lattice__buffer_format(&kit->script, "%s --library-path ", kit->loader);
    for (size_t i = 0; kit->loader && i < kit->directory_count; i++) {
        char name[32];
        snprintf(name, sizeof(name), "lib%zu", i);
        lattice__buffer_format(&kit->script, "%s" TOOLS "/%s", i ? ":" : "", name);
        TRY(add_bind(kit, kit->directories[i], name, true, error));
    }
    lattice__buffer_append_text(&kit->script, " \"" TOOLS "/programs/${0##*/}\" \"$@\"\n");
    return kit->script.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

/* A node need not have it. */
static lattice_status add_program(const struct kit *kit, const char *directory, const char *name,
                                  const char *scripts, lattice_error *error)
{
    struct lattice__path source = lattice__path_join(directory, name);
    if (access(source.text, X_OK) != 0)
        return LATTICE_OK;
    if (!put_file(kit, lattice__path_join(scripts, name).text, &kit->script))
        return fail_to_fill(error);
    return add_bind(kit, source.text, lattice__path_join("programs", name).text, false, error);
}

static lattice_status add_slurm(const struct kit *kit, const char *directory, lattice_error *error)
{
    OWNED(closedir) DIR *listing = opendir(directory);
    if (!listing)
        return LATTICE_OK;
    TRY(add_program(kit, directory, SLURM_PROGRAM, "slurm", error));
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;
        bool is_link = readlinkat(dirfd(listing), name, &(char){ 0 }, 1) > 0;
        if (is_link &&
            (symlinkat(SLURM_PROGRAM, kit->top, lattice__path_join("programs", name).text) != 0 ||
             !put_file(kit, lattice__path_join("slurm", name).text, &kit->script)))
            return fail_to_fill(error);
    }
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(lattice__file_read(lattice__path_join(directory, BASH_ENV).text, LARGEST_SCRIPT_BYTES,
                           &text, error));
    return put_file(kit, "slurm/" BASH_ENV, &text) ? LATTICE_OK : fail_to_fill(error);
}

static lattice_status fill(struct kit *kit, lattice_error *error)
{
    const PB(Container) *order = kit->container->order;
    if (fchmodat(kit->top, ".", 0755, 0) != 0 || mkdirat(kit->top, "bin", 0755) != 0 ||
        mkdirat(kit->top, "slurm", 0755) != 0 || mkdirat(kit->top, "programs", 0755) != 0)
        return fail_to_fill(error);
    TRY(add_libraries(kit, error));
    TRY(add_program(kit, order->program_dir, "lattice", "bin", error));
    TRY(add_program(kit, order->program_dir, RSH_PROGRAM, "bin", error));
    TRY(add_slurm(kit, order->slurm_dir, error));
    if (lattice__mount_change(kit->top, 0, (struct mount_attr){ MOUNT_ATTR_RDONLY }) != 0)
        return fail_to_fill(error);
    return LATTICE_OK;
}

lattice_status lattice__container_tools_open(struct lattice__container *container,
                                             lattice_error *error)
{
    struct kit kit = { container };
    TRY(lattice__tmpfs_open(0, &kit.top, error));
    TRY(lattice__container_keep(container, kit.top, TOOLS, false, error));
    lattice_status status = fill(&kit, error);
    lattice__buffer_clear(&kit.script);
    return status;
}

lattice_status lattice__container_tools_repeat(struct lattice__container *container,
                                               lattice_error *error)
{
    const PB(Container) *order = container->order;
    if (*order->slurm_dir)
        TRY(lattice__container_add(container, TOOLS "/slurm", order->slurm_dir, false, true,
                                   error));
    return lattice__container_add(
        container, TOOLS "/bin/" RSH_PROGRAM,
        lattice__arena_format(container->arena, "%s/" RSH_PROGRAM, order->program_dir), false, true,
        error);
}
