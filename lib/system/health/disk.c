/* A file system that is nearly out of space or of inodes. Each path is a part, since a network
 * mount can hang. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/memory.h"
#include "base/text.h"
#include "system/health/disk.h"
#include "system/health/span.h"

#define MILLION UINT64_C(1000000)

enum {
    USUAL_PERIOD_MS = 30 * 1000
};

/* The least that should be free: the lesser of a share and an amount. */
struct floor {
    uint64_t millionths, amount;
};

enum level {
    WARNING,
    FATAL,
    LEVEL_COUNT,
};

static const struct rule {
    const char *key, *code;
    struct floor usual;
} rules[LATTICE__DISK_RESOURCE_COUNT][LEVEL_COUNT] = {
    { { "warn_below", "DISK_SPACE_LOW", { 100000, UINT64_C(20) << 30 } },
      { "fatal_below", "DISK_FULL", { 20000, UINT64_C(1) << 30 } } },
    { { "inodes_warn_below", "DISK_INODES_LOW", { 50000, 1000000 } },
      { "inodes_fatal_below", "DISK_INODES_FULL", { 10000, 10000 } } },
};

struct disk {
    struct lattice__faults faults;
    const char *path;
    bool is_named; /* In the settings, so it must exist. */
    struct floor floors[LATTICE__DISK_RESOURCE_COUNT][LEVEL_COUNT];
    struct lattice__disk_use use[LATTICE__DISK_RESOURCE_COUNT];
};

static const char *usual_path(const char *const *given, size_t index)
{
    bool has_tmp = false;
    size_t count = 0;
    for (; given && given[count]; count++)
        has_tmp |= strcmp(given[count], "/tmp") == 0;
    return index < count ? given[index] : index == count && !has_tmp ? "/tmp" : NULL;
}

static lattice_status name_part(const struct lattice__source_context *context,
                                const struct lattice__value *settings, const char **name,
                                lattice_error *error)
{
    static const char *const keys[] = {
        "paths", "period", "warn_below", "fatal_below", "inodes_warn_below", "inodes_fatal_below",
        NULL
    };
    const struct lattice__value *named = lattice__value_get(settings, "paths"), *paths = NULL;
    size_t count = 0;
    TRY(lattice__value_check_keys(settings, keys, error));
    TRY(lattice__value_to_texts(named, &paths, &count, error));
    *name = named ? NULL : usual_path(context->disk_paths, context->part);
    if (context->part >= count)
        return LATTICE_OK;
    const struct lattice__value *path = &paths[context->part];
    if (*path->text != '/')
        return lattice__value_fail(path, error, "Start it with a slash.",
                                   "\"%s\" is not an absolute path", path->text);
    for (const struct lattice__value *other = paths; other < path; other++) {
        if (strcmp(other->text, path->text) == 0)
            return lattice__value_fail(path, error, "Keep one of them.", "%s is named twice",
                                       path->text);
    }
    *name = path->text;
    return LATTICE_OK;
}

static lattice_status read_floor(const struct lattice__value *value, bool is_size,
                                 struct floor *floor, lattice_error *error)
{
    const char *text = NULL;
    TRY(lattice__value_to_text(value, &text, error));
    if (!text)
        return LATTICE_OK;
    *floor = (struct floor){ MILLION, UINT64_MAX };
    if (is_size && !text[strspn(text, "0123456789.")] && strcmp(text, "0") != 0)
        return lattice__value_fail(value, error, "Write a share such as 5%, or a size such as 10G.",
                                   "%s has no unit", text);
    if (!strchr(text, '%'))
        return is_size ? lattice__value_to_size(value, &floor->amount, error)
                       : lattice__value_to_number(value, 0, UINT64_MAX, &floor->amount, error);
    if (!lattice__text_scan_millionths(&text, &floor->millionths) || strcmp(text, "%") != 0 ||
        floor->millionths > 100 * MILLION)
        return lattice__value_fail(value, error, "Say how much should be free, such as 5%.",
                                   "\"%s\" is not from 0%% to 100%%", value->text);
    floor->millionths /= 100;
    return LATTICE_OK;
}

static lattice_status open_disk(const struct lattice__source_context *context,
                                const struct lattice__value *settings, void **state,
                                uint64_t *period_ms, lattice_error *error)
{
    OWNED(lattice_free) struct disk *disk = lattice__calloc(1, sizeof(*disk));
    if (!disk)
        return lattice__fail_nomem(error);
    disk->faults.context = context;
    disk->is_named = lattice__value_get(settings, "paths");
    *period_ms = USUAL_PERIOD_MS;
    TRY(name_part(context, settings, &disk->path, error));
    TRY(lattice__span_read(settings, "period", period_ms, error));
    for (int resource = 0; resource < LATTICE__DISK_RESOURCE_COUNT; resource++) {
        for (int level = 0; level < LEVEL_COUNT; level++) {
            const struct rule *rule = &rules[resource][level];
            disk->floors[resource][level] = rule->usual;
            TRY(read_floor(lattice__value_get(settings, rule->key), resource == LATTICE__DISK_BYTES,
                           &disk->floors[resource][level], error));
        }
    }
    *state = MOVE(disk);
    return LATTICE_OK;
}

/* A fault ends only when half as much again is free, so that it does not come and go. */
static bool is_below(const struct disk *disk, int resource, enum level level)
{
    const struct lattice__disk_use *use = &disk->use[resource];
    const struct floor *floor = &disk->floors[resource][level];
    double total = (double)use->total;
    double least = LESSER(total * (double)floor->millionths / MILLION, (double)floor->amount);
    if (lattice__faults_find(&disk->faults, disk->path, rules[resource][level].code))
        least += LESSER(least, total - least) / 2;
    return (double)use->free < least;
}

static void describe(const struct lattice__disk_use *use, int resource, char *text, size_t size)
{
    double percent = 100.0 * (double)use->free / (double)use->total;
    if (resource == LATTICE__DISK_BYTES)
        lattice__text_format(text, size, "%" PRIu64 " MiB (%.1f%%)", use->free >> 20, percent);
    else
        lattice__text_format(text, size, "%" PRIu64 " inodes (%.1f%%)", use->free, percent);
}

lattice_status lattice__disk_judge(void *state, const struct lattice__disk_use *use,
                                   lattice_error *error)
{
    struct disk *disk = state;
    const char *codes[LATTICE__DISK_RESOURCE_COUNT];
    char message[512], left[LATTICE__DISK_RESOURCE_COUNT][64] = { "" };
    lattice_health_event event = {
        .agent = "disk-health-monitor",
        .component = "Disk",
        .check = "DiskSpace",
        .message = message,
        .codes = codes,
        .entities = &(lattice_health_pair){ "PATH", disk->path },
        .entity_count = 1,
    };
    memcpy(disk->use, use, sizeof(disk->use));
    for (int resource = 0; resource < LATTICE__DISK_RESOURCE_COUNT; resource++) {
        bool is_fatal = is_below(disk, resource, FATAL);
        if (!is_fatal && !is_below(disk, resource, WARNING))
            continue;
        describe(&use[resource], resource, left[event.code_count], sizeof(*left));
        codes[event.code_count++] = rules[resource][is_fatal ? FATAL : WARNING].code;
        /* An eviction is free, and would send whoever filled it on to the next node. */
        event.flags |= is_fatal ? LATTICE_HEALTH_FATAL | LATTICE_HEALTH_SKIP_DRAIN : 0;
    }
    lattice__text_format(message, sizeof(message), "%s has only %s%s%s free", disk->path, left[0],
                         *left[1] ? " and " : "", left[1]);
    if (event.code_count)
        TRY(lattice__faults_raise(&disk->faults, &event, error));
    lattice__faults_sweep(&disk->faults);
    return LATTICE_OK;
}

static lattice_status poll_disk(void *state, uint64_t monotonic_ms, lattice_error *error)
{
    struct disk *disk = state;
    struct statvfs found;
    (void)monotonic_ms;
    if (statvfs(disk->path, &found) != 0) {
        if (errno == ENOENT && !disk->is_named)
            return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "there is no %s", disk->path);
        return lattice__fail_errno(error, errno, "Mount it, or take it out of disk.paths.",
                                   "cannot measure %s", disk->path);
    }
    /* What is kept for root is no use to a job. A total of 0 means that there is no limit. */
    const struct lattice__disk_use use[] = {
        { found.f_bavail * found.f_frsize,
          (found.f_blocks - found.f_bfree + found.f_bavail) * found.f_frsize },
        { found.f_favail, found.f_files },
    };
    return lattice__disk_judge(disk, use, error);
}

static void restate(void *state)
{
    const struct disk *disk = state;
    static const char *const names[][2] = { { "free_bytes", "total_bytes" },
                                            { "free_inodes", "total_inodes" } };
    lattice__faults_restate(&disk->faults);
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        if (!disk->use[i].total)
            continue;
        lattice__source_note(disk->faults.context, names[i][0], "%" PRIu64, disk->use[i].free);
        lattice__source_note(disk->faults.context, names[i][1], "%" PRIu64, disk->use[i].total);
    }
}

static lattice_status restore(void *state, const char *bytes, size_t size, lattice_error *error)
{
    return lattice__faults_restore(&((struct disk *)state)->faults, bytes, size, NULL, error);
}

static void save(const void *state, struct lattice__buffer *bytes)
{
    lattice__faults_save(&((const struct disk *)state)->faults, NULL, bytes);
}

static void close_disk(void *state)
{
    lattice__faults_forget(&((struct disk *)state)->faults);
    lattice_free(state);
}

const struct lattice__source lattice__disk_source = {
    .name = "disk",
    .name_part = name_part,
    .open = open_disk,
    .restore = restore,
    .poll = poll_disk,
    .save = save,
    .restate = restate,
    .close = close_disk,
};
