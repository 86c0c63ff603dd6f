#include "system/telemetry/cpu_time.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/map.h"
#include "base/text.h"
#include "system/os/file.h"

enum {
    LARGEST_FILE_BYTES = 16 << 10,
    /* Fields of /proc/PID/stat. The user's and the system's time come in pairs. */
    PARENT_FIELD = 4,
    OWN_TIME_FIELD = 14,
    REAPED_TIME_FIELD = 16,
};

lattice_status lattice__cgroup_read_cpu_us(const char *directory, uint64_t *used_us,
                                           lattice_error *error)
{
    static const char key[] = "usage_usec ";
    struct lattice__path path = lattice__path_join(directory, "cpu.stat");
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    TRY(lattice__file_read(path.text, LARGEST_FILE_BYTES, &text, error));
    const char *at = text.size ? strstr(text.data, key) : NULL;
    if (!at || !lattice__text_scan_number(&(const char *){ at + strlen(key) }, used_us))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "%s has no usage_usec", path.text);
    return LATTICE_OK;
}

struct process {
    uint64_t parent, own_ticks, reaped_ticks;
    bool is_supervisor;
};

static bool read_entry(uint64_t pid, const char *name, struct lattice__buffer *text)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%" PRIu64 "/%s", pid, name);
    return lattice__file_read(path, LARGEST_FILE_BYTES, text, NULL) == LATTICE_OK && text->size;
}

static bool supervises(uint64_t pid, const char *directory)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer line = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer end = { 0 };
    lattice__buffer_format(&end, "%crun%c%s%c", '\0', '\0', directory, '\0');
    char path[32];
    struct stat status;
    snprintf(path, sizeof(path), "/proc/%" PRIu64, pid);
    /* Anyone can take its name, but not its user. */
    return !end.failed && stat(path, &status) == 0 && status.st_uid == geteuid() &&
           read_entry(pid, "cmdline", &line) && memmem(line.data, line.size, end.data, end.size);
}

static bool read_process(uint64_t pid, const char *directory, struct process *process)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer line = { 0 };
    /* "PID (NAME) S PARENT ...", where the name can hold anything. */
    const char *at = read_entry(pid, "stat", &line) ? strrchr(line.data, ')') : NULL;
    uint64_t fields[REAPED_TIME_FIELD + 2] = { 0 };
    for (size_t i = 3; at && i < ARRAY_LENGTH(fields) && (at = strchr(at + 1, ' ')); i++)
        lattice__text_scan_number(&(const char *){ at + 1 }, &fields[i]);
    if (!at)
        return false;
    *process = (struct process){
        .parent = fields[PARENT_FIELD],
        .own_ticks = fields[OWN_TIME_FIELD] + fields[OWN_TIME_FIELD + 1],
        .reaped_ticks = fields[REAPED_TIME_FIELD] + fields[REAPED_TIME_FIELD + 1],
        .is_supervisor = strstr(line.data, "(lattice-supervi)") && supervises(pid, directory),
    };
    return true;
}

static bool is_supervised(const struct lattice__map *all, const struct process *process)
{
    /* Numbers that are used again while /proc is read could make a loop. */
    for (size_t steps = 0; steps < all->count; steps++) {
        process = lattice__map_get(all, process->parent);
        if (!process || process->is_supervisor)
            return process != NULL;
    }
    return false;
}

lattice_status lattice__family_read_cpu_us(const char *attempt_directory, uint64_t *used_us,
                                           lattice_error *error)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    OWNED(lattice__map_clear) struct lattice__map all = { 0 };
    DIR *proc = opendir("/proc");
    if (!proc)
        return lattice__fail_errno(error, errno, "", "cannot read /proc");
    for (const struct dirent *entry; !arena.failed && (entry = readdir(proc));) {
        uint64_t pid;
        struct process process, *kept;
        if (lattice__text_to_number(entry->d_name, &pid) &&
            read_process(pid, attempt_directory, &process) &&
            (kept = lattice__arena_memdup(&arena, &process, sizeof(process))))
            arena.failed |= !lattice__map_put(&all, pid, kept);
    }
    closedir(proc);
    if (arena.failed)
        return lattice__fail_nomem(error);

    uint64_t ticks = 0;
    bool is_found = false;
    size_t cursor = 0;
    for (const struct process *each; (each = lattice__map_next(&all, &cursor));) {
        is_found |= each->is_supervisor;
        if (is_supervised(&all, each))
            ticks += each->own_ticks + each->reaped_ticks;
        else if (each->is_supervisor)
            ticks += each->reaped_ticks;
    }
    if (!is_found)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "its processes are not in /proc");
    *used_us = ticks * 1000000 / (uint64_t)sysconf(_SC_CLK_TCK);
    return LATTICE_OK;
}
