#include "system/checkpoint/store.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/checkpoint/exchange.h"
#include "system/os/clock.h"

#define GENERATION_PREFIX "checkpoint-"
#define ATTEMPT_MARK "attempt"
#define UNSEALED "unsealed"
/* In a checkpoint that was moved. It is read where it is, and not copied back either. */
#define MOVED_MARK ".lattice-moved"
#define DIRECTORY_HINT "Choose a directory that you can write to with --checkpoint-dir."

struct names {
    struct dirent **entries;
    int count;
};

/* Sorted, with numbers in their order. */
static struct names list_names(const char *directory)
{
    struct names names = { 0 };
    names.count = scandir(directory, &names.entries, NULL, versionsort);
    return names;
}

static void free_names_at_exit(const struct names *names)
{
    for (int i = 0; i < names->count; i++)
        free(names->entries[i]);
    free((void *)names->entries);
}

static bool exists(const char *path)
{
    return lstat(path, &(struct stat){ 0 }) == 0;
}

void lattice__store_init(struct lattice__store *store, const char *directory, uint32_t attempt)
{
    char name[32];
    snprintf(name, sizeof(name), ATTEMPT_MARK "-%u", attempt);
    *store = (struct lattice__store){ directory, attempt, lattice__path_join(directory, "current"),
                                      lattice__path_join(directory, name) };
    store->next = lattice__path_join(store->exchange.text, LATTICE__NEXT_DIRECTORY);
    store->done = lattice__path_join(store->exchange.text, LATTICE__DONE_MARK);
}

static void remove_all(const struct lattice__store *store, const char *prefix)
{
    OWNED(free_names) struct names names = list_names(store->directory);
    for (int i = 0; i < names.count; i++) {
        const char *name = names.entries[i]->d_name;
        if (lattice__text_starts_with(name, prefix))
            lattice__tree_remove(lattice__path_join(store->directory, name).text, &store->pulse);
    }
}

/* In a parent that all may write to, another user could have made it first. */
static lattice_status check_owner(const struct lattice__store *store, lattice_error *error)
{
    struct stat found;
    if (lstat(store->directory, &found) != 0)
        return lattice__fail_errno(error, errno, "", "cannot reach %s", store->directory);
    if (!S_ISDIR(found.st_mode) || found.st_uid != geteuid())
        return lattice__fail(error, LATTICE_ERR_DENIED, DIRECTORY_HINT,
                             "%s is not a directory of the job's user", store->directory);
    return LATTICE_OK;
}

static void set_aside(const struct lattice__store *store, const char *path)
{
    struct lattice__path unsealed = lattice__path_join(store->directory, UNSEALED);
    lattice__tree_remove(unsealed.text, &store->pulse);
    rename(path, unsealed.text);
}

static lattice_status restore(const struct lattice__store *store, const char *resume,
                              lattice_error *error)
{
    if (!resume && rmdir(store->current.text) != 0 && errno != ENOENT)
        set_aside(store, store->current.text);
    lattice__tree_remove(store->current.text, &store->pulse);
    if (exists(store->current.text))
        return lattice__fail(error, LATTICE_ERR_SYSTEM, "Remove it, and requeue the job.",
                             "cannot clear %s", store->current.text);
    if (!resume || exists(lattice__path_join(resume, MOVED_MARK).text))
        return lattice__directory_make(store->current.text, 0700, error);
    struct lattice__path inside = lattice__path_join(resume, ".");
    return lattice__tree_copy(&(struct lattice__tree_copy){ inside.text, store->current.text },
                              &store->pulse, error);
}

lattice_status lattice__store_prepare(struct lattice__store *store, const char *resume,
                                      lattice_error *error)
{
    if (resume && access(lattice__path_join(resume, ".").text, R_OK | X_OK) != 0)
        return lattice__fail_errno(error, errno,
                                   "Checkpoints need a directory that every node sees.",
                                   "cannot resume from %s", resume);
    if (lattice__directory_make(store->directory, 0700, error) != LATTICE_OK) {
        lattice__error_set_hint(error, DIRECTORY_HINT);
        return LATTICE_ERR_SYSTEM;
    }
    TRY(check_owner(store, error));
    char number[16];
    snprintf(number, sizeof(number), "%u\n", store->attempt);
    TRY(lattice__mark_put(store->directory, ATTEMPT_MARK, number, error));
    remove_all(store, ATTEMPT_MARK "-");
    TRY(lattice__directory_make(store->exchange.text, 0700, error));
    TRY(lattice__directory_make(store->next.text, 0700, error));
    return restore(store, resume, error);
}

lattice_status lattice__store_probe(const struct lattice__store *store, lattice_error *error)
{
    return lattice__file_replace(lattice__path_join(store->exchange.text, "probe").text, "\n", 1,
                                 0600, true, error);
}

uint32_t lattice__store_latest_attempt(const struct lattice__store *store)
{
    char text[16] = "";
    uint64_t number = 0;
    lattice__mark_read(store->directory, ATTEMPT_MARK, text, sizeof(text));
    return lattice__text_to_number(text, &number) ? (uint32_t)number : 0;
}

uint64_t lattice__store_fingerprint(const struct lattice__store *store)
{
    struct lattice__survey current, next;
    lattice__tree_survey(store->current.text, &store->pulse, &current, NULL);
    lattice__tree_survey(store->next.text, &store->pulse, &next, NULL);
    return current.fingerprint + next.fingerprint;
}

static lattice_status publish(struct lattice__store *store, const char *whole,
                              struct lattice__sealed *sealed, lattice_error *error)
{
    TRY(lattice__tree_sync(whole, &store->pulse, error));
    sealed->time_ms = store->last_time_ms = GREATER(lattice__wall_ms(), store->last_time_ms + 1);
    char name[64];
    snprintf(name, sizeof(name), GENERATION_PREFIX "%u-%" PRIu64, store->attempt, sealed->time_ms);
    struct lattice__path path = lattice__path_join(store->directory, name);
    if (rename(whole, path.text) != 0 || (!lattice__sync(store->directory) && errno != EINVAL))
        return lattice__fail_errno(error, errno, "", "cannot make %s", path.text);
    sealed->path = path;
    return LATTICE_OK;
}

static lattice_status seal_by_moving(struct lattice__store *store, const char *whole,
                                     struct lattice__sealed *sealed, lattice_error *error)
{
    TRY(lattice__mark_put(whole, MOVED_MARK, "", error));
    return publish(store, whole, sealed, error);
}

static void note_change(struct lattice__sealed *sealed, const struct lattice__survey *survey)
{
    memcpy(sealed->changed_name, survey->changed_name, sizeof(sealed->changed_name));
}

static lattice_status seal_by_copying(struct lattice__store *store, bool is_known_alive,
                                      const char *draft, const struct lattice__survey *before,
                                      struct lattice__sealed *sealed, lattice_error *error)
{
    char cut_name[NAME_MAX + 1] = "";
    struct lattice__tree_copy copy = {
        store->current.text, draft,           *store->last_copy.text ? store->last_copy.text : NULL,
        store->last_copy_ns, sealed->done_ns, &cut_name
    };
    TRY(lattice__tree_copy(&copy, &store->pulse, error));
    if (*cut_name && !is_known_alive) {
        set_aside(store, draft);
        return lattice__fail(
            error, LATTICE_ERR_STATE, "",
            "the job ended while it wrote over %.100s, so its files are in " UNSEALED, cut_name);
    }
    struct lattice__survey after;
    TRY(lattice__tree_survey(store->current.text, &store->pulse, &after, error));
    if (after.fingerprint != before->fingerprint) {
        note_change(sealed, &after);
        TRY(lattice__tree_survey(draft, &store->pulse, &after, error));
        sealed->size_bytes = after.size_bytes;
    }
    TRY(publish(store, draft, sealed, error));
    store->last_copy = sealed->path;
    store->last_copy_ns = sealed->done_ns;
    return LATTICE_OK;
}

static lattice_status seal_marked(struct lattice__store *store, bool is_known_alive,
                                  struct lattice__sealed *sealed, lattice_error *error)
{
    struct lattice__survey survey;
    lattice_status status = lattice__tree_survey(store->next.text, &store->pulse, &survey, error);
    bool is_moved = survey.entry_count > 0;
    if (!is_moved)
        status = lattice__tree_survey(store->current.text, &store->pulse, &survey, error);
    TRY(status);
    if (survey.changed_ns > sealed->done_ns)
        note_change(sealed, &survey);
    sealed->size_bytes = survey.size_bytes;
    if (is_moved) {
        /* Or the mark could outlive its checkpoint, and pass for one of `current`. */
        struct lattice__path whole =
            lattice__path_join(store->exchange.text, LATTICE__WHOLE_PREFIX "0.next");
        if (rename(store->next.text, whole.text) != 0 || mkdir(store->next.text, 0700) != 0)
            return lattice__fail_errno(error, errno, "", "cannot move %s", store->next.text);
        lattice__store_dismiss(store, sealed);
        sealed->path = whole;
        return seal_by_moving(store, whole.text, sealed, error);
    }
    struct lattice__path draft = lattice__path_join(store->exchange.text, "draft");
    lattice__tree_remove(draft.text, &store->pulse);
    status = seal_by_copying(store, is_known_alive, draft.text, &survey, sealed, error);
    lattice__tree_remove(draft.text, &store->pulse);
    return status;
}

lattice_status lattice__store_seal(struct lattice__store *store, bool is_known_alive,
                                   struct lattice__sealed *sealed, lattice_error *error)
{
    *sealed = (struct lattice__sealed){ 0 };
    /* Opening the directory also has an NFS client see what other nodes have put there. */
    OWNED(free_names) struct names names = list_names(store->exchange.text);
    for (int i = 0; i < names.count; i++) {
        const char *name = names.entries[i]->d_name;
        if (!lattice__text_starts_with(name, LATTICE__WHOLE_PREFIX))
            continue;
        lattice__text_scan_number(&(const char *){ name + strlen(LATTICE__WHOLE_PREFIX) },
                                  &sealed->start_time_ms);
        struct lattice__path whole = sealed->path = lattice__path_join(store->exchange.text, name);
        struct lattice__survey survey;
        TRY(lattice__tree_survey(whole.text, &store->pulse, &survey, error));
        sealed->size_bytes = survey.size_bytes;
        return seal_by_moving(store, whole.text, sealed, error);
    }
    struct stat done;
    if (store->overlooks_done || lstat(store->done.text, &done) != 0)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "no checkpoint is finished");
    sealed->done_ns = lattice__nanoseconds(done.st_ctim);
    return seal_marked(store, is_known_alive, sealed, error);
}

void lattice__store_dismiss(const struct lattice__store *store,
                            const struct lattice__sealed *sealed)
{
    struct stat done;
    /* One that the job has touched again is for its next checkpoint. */
    if (lstat(store->done.text, &done) == 0 &&
        lattice__nanoseconds(done.st_ctim) == sealed->done_ns)
        remove(store->done.text);
    if (*sealed->path.text && !sealed->time_ms)
        lattice__tree_remove(sealed->path.text, &store->pulse);
}

void lattice__store_discard(const struct lattice__store *store)
{
    lattice__tree_remove(store->next.text, &store->pulse);
    mkdir(store->next.text, 0700);
}

static bool read_time(const char *name, uint64_t *time_ms)
{
    uint64_t attempt;
    if (!lattice__text_starts_with(name, GENERATION_PREFIX))
        return false;
    name += strlen(GENERATION_PREFIX);
    return lattice__text_scan_number(&name, &attempt) && *name == '-' &&
           lattice__text_to_number(name + 1, time_ms);
}

struct lattice__generation *lattice__store_list(const struct lattice__store *store, bool measures,
                                                struct lattice__arena *arena, size_t *count)
{
    OWNED(free_names) struct names names = list_names(store->directory);
    struct lattice__generation *all =
        lattice__arena_calloc(arena, (size_t)GREATER(names.count, 1), sizeof(*all));
    *count = 0;
    for (int i = 0; all && i < names.count; i++) {
        const char *name = names.entries[i]->d_name;
        struct lattice__generation *each = &all[*count];
        if (!read_time(name, &each->time_ms))
            continue;
        each->path = lattice__arena_strdup(arena, lattice__path_join(store->directory, name).text);
        struct lattice__survey survey = { 0 };
        if (measures && each->path)
            lattice__tree_survey(each->path, &store->pulse, &survey, NULL);
        each->size_bytes = survey.size_bytes;
        /* The clocks of two attempts' nodes may disagree. */
        each->time_ms = GREATER(each->time_ms, *count ? each[-1].time_ms : 0);
        *count += each->path != NULL;
    }
    return all;
}

void lattice__store_delete(const struct lattice__store *store, const char *path)
{
    /* Under its own name, half of one could pass for whole. */
    struct lattice__path doomed = lattice__path_join(store->exchange.text, "deleted");
    lattice__tree_remove(doomed.text, &store->pulse);
    if (rename(path, doomed.text) == 0)
        lattice__tree_remove(doomed.text, &store->pulse);
}

lattice_status lattice__store_destroy(const struct lattice__store *store, lattice_error *error)
{
    if (!exists(store->directory) && errno == ENOENT)
        return LATTICE_OK;
    TRY(check_owner(store, error));
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    size_t count;
    const struct lattice__generation *all = lattice__store_list(store, false, &arena, &count);
    for (size_t i = 0; i < count; i++) {
        lattice__tree_remove(all[i].path, &store->pulse);
        if (exists(all[i].path))
            return lattice__fail(error, LATTICE_ERR_SYSTEM, "", "cannot delete %s", all[i].path);
    }
    remove_all(store, ATTEMPT_MARK "-");
    const char *const rest[] = { "current", UNSEALED, ATTEMPT_MARK };
    for (size_t i = 0; i < ARRAY_LENGTH(rest); i++)
        lattice__tree_remove(lattice__path_join(store->directory, rest[i]).text, &store->pulse);
    rmdir(store->directory);
    return arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
