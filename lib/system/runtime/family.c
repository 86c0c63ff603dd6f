#include "system/runtime/family.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/map.h"
#include "base/memory.h"
#include "base/text.h"
#include "system/confinement/confinement.h"
#include "system/os/file.h"
#include "system/os/process.h"
#include "system/runtime/spool.h"

/* A process is signalled through the directory that it was examined by, never by its number. */
static void for_each_process(void (*visit)(uint64_t pid, int directory, void *), void *userdata)
{
    DIR *proc = opendir("/proc");
    if (!proc)
        return;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        uint64_t pid;
        if (!lattice__text_to_number(entry->d_name, &pid))
            continue;
        OWNED(close) int directory = openat(dirfd(proc), entry->d_name, O_DIRECTORY | O_CLOEXEC);
        if (directory >= 0)
            visit(pid, directory, userdata);
    }
    closedir(proc);
}

static bool read_entry(int directory, const char *name, struct lattice__buffer *contents)
{
    OWNED(close) int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && lattice__read_all(fd, name, 16 << 20, contents, NULL) == LATTICE_OK;
}

/* 0 if it has gone. */
static uint64_t parent_of(int directory)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer stat = { 0 };
    /* "PID (NAME) S PARENT", where the name can hold anything. */
    const char *at = read_entry(directory, "stat", &stat) ? strrchr(stat.data, ')') : NULL;
    uint64_t parent = 0;
    if (at && strlen(at) > strlen(") S "))
        lattice__text_scan_number(&(const char *){ at + strlen(") S ") }, &parent);
    return parent;
}

struct family {
    struct lattice__map members;
    int signal;
};

static void adopt(uint64_t pid, int directory, void *userdata)
{
    struct family *family = userdata;
    if (!lattice__map_get(&family->members, pid) &&
        lattice__map_get(&family->members, parent_of(directory)))
        lattice__map_put(&family->members, pid, family);
}

static void signal_member(uint64_t pid, int directory, void *userdata)
{
    struct family *family = userdata;
    /* The parent is read again, in case the number has passed to a stranger. */
    if (!lattice__map_get(&family->members, pid) ||
        !lattice__map_get(&family->members, parent_of(directory)))
        return;
    lattice__process_signal(directory, family->signal);
    /* A stopped process would not act on it. */
    lattice__process_signal(directory, SIGCONT);
}

void lattice__signal_descendants(int signal)
{
    /* A child is listed before its parent only after process ids have wrapped round. */
    enum {
        MOST_PASSES = 4
    };
    struct family family = { .signal = signal };
    lattice__map_put(&family.members, (uint64_t)getpid(), &family);
    for (size_t pass = 0, known = 0; pass < MOST_PASSES && known < family.members.count; pass++) {
        known = family.members.count;
        for_each_process(adopt, &family);
    }
    for_each_process(signal_member, &family);
    lattice__map_clear(&family.members);
}

struct search {
    struct lattice__buffer words;
    pid_t found;
};

static void note_if_supervisor(uint64_t pid, int directory, void *userdata)
{
    struct search *search = userdata;
    OWNED(lattice__buffer_clear) struct lattice__buffer line = { 0 };
    if (!search->found && read_entry(directory, "cmdline", &line) && line.size &&
        memmem(line.data, line.size, search->words.data, search->words.size))
        search->found = (pid_t)pid;
}

pid_t lattice__find_supervisor(const char *directory)
{
    struct search search = { 0 };
    lattice__buffer_format(&search.words, "/lattice-supervisor%crun%c%s/", '\0', '\0', directory);
    if (!search.words.failed)
        for_each_process(note_if_supervisor, &search);
    lattice__buffer_clear(&search.words);
    return search.found;
}

struct sweep {
    struct lattice__buffer mark; /* With a NUL on each side. */
    size_t count;
};

static void kill_if_marked(uint64_t pid, int directory, void *userdata)
{
    (void)pid;
    struct sweep *sweep = userdata;
    OWNED(lattice__buffer_clear) struct lattice__buffer environment = { 0 };
    lattice__buffer_append(&environment, "", 1);
    if (read_entry(directory, "environ", &environment) &&
        memmem(environment.data, environment.size, sweep->mark.data, sweep->mark.size))
        sweep->count += lattice__process_signal(directory, SIGKILL);
}

/* Returns how many there were. */
static size_t kill_marked(const char *attempt_directory)
{
    struct sweep sweep = { 0 };
    lattice__buffer_format(&sweep.mark, "%c%s=%s%c", '\0', LATTICE__ATTEMPT_VARIABLE,
                           attempt_directory, '\0');
    if (sweep.mark.failed)
        return 1;
    for_each_process(kill_if_marked, &sweep);
    lattice__buffer_clear(&sweep.mark);
    return sweep.count;
}

bool lattice__sweep_orphans(const char *attempt_directory)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(SupervisorOrder) *order;
    if (lattice__order_read(attempt_directory, &arena, &order, NULL) == LATTICE_OK &&
        !lattice__confinement_destroy(order->setup ? order->setup->confinement : NULL,
                                      order->cgroup))
        return false;
    return kill_marked(attempt_directory) == 0;
}
