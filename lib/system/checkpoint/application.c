/* Each checkpoint has a directory of its own, and one rename makes it whole. So an application
 * never waits for its steward, and nothing is lost while there is none. */
#include <lattice/checkpoint.h>

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "system/checkpoint/exchange.h"
#include "system/os/clock.h"
#include "system/os/random.h"

struct lattice_checkpoint {
    lattice_checkpoint_options options;
    struct lattice__page *page; /* NULL outside a job. */
    char *exchange, *resume;
    struct lattice__random_id group; /* The same for all that write together. */

    uint32_t taken_hint;
    uint32_t deferred_hint;
    uint64_t deferred_ms, deferred_until_ms;

    uint64_t count, begin_time_ms;
    struct lattice__path writing; /* Empty between checkpoints. */
};

DEFINE_OWNED(lattice_checkpoint, lattice_checkpoint_free)

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static lattice_status join_job(lattice_checkpoint *checkpoint, lattice_error *error)
{
    const char *page = variable(LATTICE__PAGE_VARIABLE), *done = variable(LATTICE__DONE_VARIABLE);
    const char *resume = variable(LATTICE__RESUME_VARIABLE), *step = variable("LATTICE_STEP_ID");
    if (!page || !done)
        return LATTICE_OK;
    OWNED(lattice_free) char *copy = lattice__strdup(done);
    checkpoint->exchange = copy ? lattice__strdup(dirname(copy)) : NULL;
    checkpoint->resume = resume ? lattice__strdup(resume) : NULL;
    if (!checkpoint->exchange || (resume && !checkpoint->resume))
        return lattice__fail_nomem(error);
    if (checkpoint->options.rank_count > 1)
        snprintf(checkpoint->group.text, sizeof(checkpoint->group.text), "step%s",
                 step ? step : "");
    else
        TRY(lattice__random_id(&checkpoint->group, error));
    return lattice__page_map(page, &checkpoint->page, error);
}

lattice_status lattice_checkpoint_new(const lattice_checkpoint_options *options,
                                      lattice_checkpoint **out, lattice_error *error)
{
    if (!out)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "out is NULL");
    OWNED(lattice_checkpoint_free)
    lattice_checkpoint *checkpoint = lattice__calloc(1, sizeof(*checkpoint));
    if (!checkpoint)
        return lattice__fail_nomem(error);
    lattice_checkpoint_options *own = &checkpoint->options;
    TRY(lattice__options_copy(own, sizeof(*own), options, error));
    own->rank_count = GREATER(own->rank_count, 1);
    if (own->rank >= own->rank_count)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Ranks count from 0.",
                             "there is no rank %u among %u", own->rank, own->rank_count);
    TRY(join_job(checkpoint, error));
    *out = MOVE(checkpoint);
    return LATTICE_OK;
}

void lattice_checkpoint_free(lattice_checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    if (*checkpoint->writing.text)
        lattice_checkpoint_fail(checkpoint, "it was left unfinished", NULL);
    lattice__page_unmap(checkpoint->page);
    lattice_free(checkpoint->exchange);
    lattice_free(checkpoint->resume);
    lattice_free(checkpoint);
}

bool lattice_checkpoint_is_active(const lattice_checkpoint *checkpoint)
{
    return checkpoint->page != NULL;
}

const char *lattice_checkpoint_get_resume_directory(const lattice_checkpoint *checkpoint)
{
    return checkpoint->resume;
}

/* 0 if there is none. */
static uint32_t open_hint(const lattice_checkpoint *checkpoint)
{
    uint32_t hint = checkpoint->page ? checkpoint->page->hint : 0;
    return hint == checkpoint->taken_hint ? 0 : hint;
}

lattice_checkpoint_hint lattice_checkpoint_poll(const lattice_checkpoint *checkpoint)
{
    uint32_t hint = open_hint(checkpoint);
    if (!hint || (hint == checkpoint->deferred_hint &&
                  lattice__monotonic_ms() < checkpoint->deferred_until_ms))
        return LATTICE_CHECKPOINT_NOT_ASKED;
    return checkpoint->page->stops ? LATTICE_CHECKPOINT_ASKED_TO_STOP : LATTICE_CHECKPOINT_ASKED;
}

lattice_checkpoint_hint lattice_checkpoint_wait(const lattice_checkpoint *checkpoint,
                                                uint64_t timeout_ms)
{
    if (!checkpoint->page) {
        poll(NULL, 0, (int)LESSER(timeout_ms, INT32_MAX));
        return LATTICE_CHECKPOINT_NOT_ASKED;
    }
    for (uint64_t start_ms = lattice__monotonic_ms();;) {
        uint32_t seen = checkpoint->page->hint;
        uint64_t now_ms = lattice__monotonic_ms();
        lattice_checkpoint_hint hint = lattice_checkpoint_poll(checkpoint);
        if (hint || now_ms - start_ms >= timeout_ms)
            return hint;
        uint64_t sleep_ms = timeout_ms - (now_ms - start_ms);
        if (now_ms < checkpoint->deferred_until_ms)
            sleep_ms = LESSER(sleep_ms, checkpoint->deferred_until_ms - now_ms);
        if (!lattice__page_wait(checkpoint->page, seen, sleep_ms))
            return lattice_checkpoint_poll(checkpoint);
    }
}

lattice_status lattice_checkpoint_defer(lattice_checkpoint *checkpoint, uint64_t wanted_ms,
                                        uint64_t *granted_ms, lattice_error *error)
{
    uint32_t hint = open_hint(checkpoint);
    if (!hint)
        return lattice__fail(error, LATTICE_ERR_STATE, "Poll first.", "no checkpoint is wanted");
    uint64_t used_ms = hint == checkpoint->deferred_hint ? checkpoint->deferred_ms : 0;
    uint64_t most_ms = checkpoint->page->max_deferral_ms;
    uint64_t delay_ms = LESSER(wanted_ms, most_ms - LESSER(used_ms, most_ms));
    char text[24];
    snprintf(text, sizeof(text), "%" PRIu64, delay_ms);
    TRY(lattice__mark_put(checkpoint->exchange, LATTICE__DEFER_MARK, text, error));
    checkpoint->deferred_hint = hint;
    checkpoint->deferred_ms = used_ms + delay_ms;
    checkpoint->deferred_until_ms = lattice__monotonic_ms() + delay_ms;
    if (granted_ms)
        *granted_ms = delay_ms;
    return LATTICE_OK;
}

/* A directory of the present checkpoint. */
static struct lattice__path directory_of(const lattice_checkpoint *checkpoint, const char *kind)
{
    char name[96];
    snprintf(name, sizeof(name), "%s.%s.%" PRIu64, kind, checkpoint->group.text, checkpoint->count);
    return lattice__path_join(checkpoint->exchange, name);
}

static lattice_status make_shared(const char *path, lattice_error *error)
{
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
        return lattice__fail_errno(error, errno, "", "cannot make %s", path);
    return LATTICE_OK;
}

lattice_status lattice_checkpoint_begin(lattice_checkpoint *checkpoint, const char **directory,
                                        lattice_error *error)
{
    if (!directory)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "directory is NULL");
    if (!checkpoint->page)
        return lattice__fail(error, LATTICE_ERR_STATE, "Submit it with --checkpoint=shmem.",
                             "this is not a job that makes checkpoints");
    if (*checkpoint->writing.text)
        return lattice__fail(error, LATTICE_ERR_STATE, "Say that it is done, or has failed.",
                             "a checkpoint has been begun already");
    /* It counts even if this fails, or the ranks would fall out of step. */
    checkpoint->count++;
    struct lattice__path writing = directory_of(checkpoint, "writing");
    TRY(make_shared(writing.text, error));
    checkpoint->page->started = 1;
    checkpoint->taken_hint = checkpoint->page->hint;
    checkpoint->begin_time_ms = lattice__wall_ms();
    checkpoint->writing = writing;
    *directory = checkpoint->writing.text;
    return LATTICE_OK;
}

/* Each rank signs before it counts, so the last to sign sees all. Others may too. */
static lattice_status sign_off(const lattice_checkpoint *checkpoint, const char *signatures,
                               bool *are_all_done, lattice_error *error)
{
    char name[24];
    snprintf(name, sizeof(name), "rank%u", checkpoint->options.rank);
    TRY(make_shared(signatures, error));
    TRY(make_shared(lattice__path_join(signatures, name).text, error));
    DIR *listing = opendir(signatures);
    if (!listing && errno != ENOENT)
        return lattice__fail_errno(error, errno, "", "cannot list %s", signatures);
    uint32_t count = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        count += lattice__text_starts_with(entry->d_name, "rank");
    if (listing)
        closedir(listing);
    *are_all_done = count >= checkpoint->options.rank_count;
    return LATTICE_OK;
}

lattice_status lattice_checkpoint_done(lattice_checkpoint *checkpoint, lattice_error *error)
{
    if (!*checkpoint->writing.text)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "no checkpoint has been begun");
    bool is_shared = checkpoint->options.rank_count > 1, is_whole = true;
    struct lattice__path signatures = directory_of(checkpoint, "ranks");
    if (is_shared)
        TRY(sign_off(checkpoint, signatures.text, &is_whole, error));
    char kind[32];
    snprintf(kind, sizeof(kind), LATTICE__WHOLE_PREFIX "%" PRIu64, checkpoint->begin_time_ms);
    if (is_whole && rename(checkpoint->writing.text, directory_of(checkpoint, kind).text) != 0 &&
        !(is_shared && errno == ENOENT))
        return lattice__fail_errno(error, errno, "", "cannot rename %s", checkpoint->writing.text);
    if (is_whole && is_shared)
        lattice__directory_remove(signatures.text);
    *checkpoint->writing.text = '\0';
    return LATTICE_OK;
}

lattice_status lattice_checkpoint_fail(lattice_checkpoint *checkpoint, const char *reason,
                                       lattice_error *error)
{
    if (!*checkpoint->writing.text && !open_hint(checkpoint))
        return lattice__fail(error, LATTICE_ERR_STATE, "", "no checkpoint is begun or wanted");
    if (!*checkpoint->writing.text) {
        checkpoint->count++;
        checkpoint->taken_hint = checkpoint->page->hint;
    } else if (checkpoint->options.rank_count == 1) {
        lattice__directory_remove(checkpoint->writing.text);
    }
    *checkpoint->writing.text = '\0';
    return lattice__mark_put(checkpoint->exchange, LATTICE__FAILED_MARK, reason ? reason : "",
                             error);
}
