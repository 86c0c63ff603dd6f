#include "system/checkpoint/catchers.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/text.h"
#include "system/os/file.h"
#include "system/runtime/family.h"

enum {
    LARGEST_ENTRY_BYTES = 16 << 20,
    DEEPEST = 256,
};

struct process {
    struct process *next;
    const struct process *parent; /* NULL unless it is this user's too. */
    uint64_t pid, parent_pid, caught;
    char name[32];
    bool is_marked;
};

static bool read_entry(uint64_t pid, const char *name, struct lattice__buffer *contents)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/%s", (int)pid, name);
    /* Reading a pipe would take what is its owner's. */
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) &&
           lattice__file_read(path, LARGEST_ENTRY_BYTES, contents, NULL) == LATTICE_OK;
}

static const char *field_of(const char *status, const char *label)
{
    const char *line = strstr(status, label);
    return line ? line + strlen(label) : "";
}

static struct process *examine(struct lattice__arena *arena, uint64_t pid,
                               const struct lattice__buffer *mark)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    if (!read_entry(pid, "status", &text) || !text.size ||
        strtoul(field_of(text.data, "\nUid:\t"), NULL, 10) != getuid())
        return NULL;
    struct process *process = lattice__arena_calloc(arena, 1, sizeof(*process));
    if (!process)
        return NULL;
    const char *name = field_of(text.data, "Name:\t");
    snprintf(process->name, sizeof(process->name), "%.*s", (int)strcspn(name, "\n"), name);
    process->pid = pid;
    process->parent_pid = strtoull(field_of(text.data, "\nPPid:\t"), NULL, 10);
    process->caught = strtoull(field_of(text.data, "\nSigCgt:\t"), NULL, 16);
    lattice__buffer_truncate(&text, 0);
    lattice__buffer_append(&text, "", 1);
    process->is_marked =
        read_entry(pid, "environ", &text) && memmem(text.data, text.size, mark->data, mark->size);
    return process;
}

static struct process *list_own(struct lattice__arena *arena, const char *attempt_directory)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer mark = { 0 };
    lattice__buffer_format(&mark, "%c%s=%s%c", '\0', LATTICE__ATTEMPT_VARIABLE, attempt_directory,
                           '\0');
    DIR *proc = mark.failed ? NULL : opendir("/proc");
    if (!proc)
        return NULL;
    struct lattice__map by_pid = { 0 };
    struct process *all = NULL;
    for (const struct dirent *entry; (entry = readdir(proc));) {
        uint64_t pid;
        struct process *process =
            lattice__text_to_number(entry->d_name, &pid) ? examine(arena, pid, &mark) : NULL;
        if (process && lattice__map_put(&by_pid, pid, process)) {
            process->next = all;
            all = process;
        }
    }
    closedir(proc);
    for (struct process *each = all; each; each = each->next)
        each->parent = each->parent_pid ? lattice__map_get(&by_pid, each->parent_pid) : NULL;
    lattice__map_clear(&by_pid);
    return all;
}

static bool is_of_job(const struct process *process)
{
    for (int depth = 0; process && depth < DEEPEST; process = process->parent, depth++) {
        if (process->is_marked)
            return true;
    }
    return false;
}

static bool catches(const struct process *process, int signal)
{
    return process->caught >> (signal - 1) & 1;
}

/* These would pass it on, to processes that get it anyway or would die of it. */
static bool is_launcher(const struct process *process)
{
    static const char *const names[] = {
        "lattice",         "lattice-step",   "lattice-rsh",   "srun",
        "mpirun",          "mpiexec",        "mpiexec.hydra", "mpirun.mpich",
        "hydra_pmi_proxy", "mpirun.openmpi", "orterun",       "orted",
        "prterun",         "prted",          "runc",          "crun",
        "podman",          "conmon",         "sarus",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (strcmp(process->name, names[i]) == 0)
            return true;
    }
    return false;
}

/* A worker that was forked has its parent's handler, but only a stale copy of its state. */
static bool has_inherited_handler(const struct process *process, int signal)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer own = { 0 };
    OWNED(lattice__buffer_clear) struct lattice__buffer parents = { 0 };
    return process->parent && catches(process->parent, signal) &&
           read_entry(process->pid, "cmdline", &own) &&
           read_entry(process->parent->pid, "cmdline", &parents) && own.size &&
           own.size == parents.size && memcmp(own.data, parents.data, own.size) == 0;
}

/* As a word of its own, which it is not in `kill -USR1` or `signal.SIGUSR1`. */
static bool line_names_signal(const char *line, int signal)
{
    char name[24], long_name[24], number[16];
    const char *known = sigabbrev_np(signal);
    snprintf(name, sizeof(name), " %s", known ? known : "RTM");
    snprintf(long_name, sizeof(long_name), " SIG%s", known ? known : "RTM");
    snprintf(number, sizeof(number), " %d", signal);
    return strcasestr(line, name) || strcasestr(line, long_name) ||
           (strstr(line, "trap ") && strstr(line, number));
}

static bool names_signal(struct lattice__buffer *script, int signal)
{
    for (size_t i = 0; i < script->size; i++) {
        if (script->data[i] == '\n')
            script->data[i] = '\0';
        else if (script->data[i] && strchr("\t'\"", script->data[i]))
            script->data[i] = ' ';
    }
    for (size_t at = 0; at < script->size; at += strlen(script->data + at) + 1) {
        const char *line = script->data + at;
        if (line[strspn(line, " ")] != '#' && line_names_signal(line, signal))
            return true;
    }
    return false;
}

/* Once bash has a trap on EXIT, it catches every fatal signal only to die of it. Then nothing but
 * its script tells whether it has a trap on this one too. */
static bool would_die(const struct process *process, int signal)
{
    char link[64], program[PATH_MAX] = "";
    snprintf(link, sizeof(link), "/proc/%d/exe", (int)process->pid);
    if (!catches(process, SIGVTALRM) || !catches(process, SIGSYS) ||
        readlink(link, program, sizeof(program) - 1) < 0 ||
        !lattice__text_starts_with(basename(program), "bash"))
        return false;
    OWNED(lattice__buffer_clear) struct lattice__buffer script = { 0 };
    read_entry(process->pid, "cmdline", &script);
    read_entry(process->pid, "fd/255", &script);
    return !names_signal(&script, signal);
}

static bool is_catcher(const struct process *process, int signal)
{
    return catches(process, signal) && is_of_job(process) && !is_launcher(process) &&
           !has_inherited_handler(process, signal) && !would_die(process, signal);
}

static bool is_sleep(const struct process *process)
{
    return process->parent && strcmp(process->name, "sleep") == 0;
}

bool lattice__catchers_signal(struct lattice__catchers *catchers)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const struct process *all = list_own(&arena, catchers->attempt_directory);
    for (const struct process *each = all; each; each = each->next) {
        if (lattice__map_get(&catchers->signalled, each->pid) ||
            !is_catcher(each, catchers->signal) ||
            !lattice__map_put(&catchers->signalled, each->pid, catchers))
            continue;
        for (const struct process *child = all; child; child = child->next) {
            if (child->parent == each && is_sleep(child))
                lattice__map_put(&catchers->sleeps, child->pid, catchers);
        }
        kill((pid_t)each->pid, catchers->signal);
    }
    return catchers->signalled.count > 0;
}

void lattice__catchers_rouse(struct lattice__catchers *catchers)
{
    if (!catchers->sleeps.count)
        return;
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const struct process *all = list_own(&arena, catchers->attempt_directory);
    for (const struct process *each = all; each; each = each->next) {
        if (lattice__map_get(&catchers->sleeps, each->pid) && is_sleep(each) && is_of_job(each))
            kill((pid_t)each->pid, catchers->signal);
    }
    lattice__map_clear(&catchers->sleeps);
}

void lattice__catchers_clear(struct lattice__catchers *catchers)
{
    lattice__map_clear(&catchers->signalled);
    lattice__map_clear(&catchers->sleeps);
}

void lattice__catchers_kill_job(const struct lattice__catchers *catchers)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    const struct process *all = list_own(&arena, catchers->attempt_directory);
    for (const struct process *each = all; each; each = each->next) {
        if (is_of_job(each))
            kill((pid_t)each->pid, SIGKILL);
    }
}
