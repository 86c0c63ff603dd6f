#include "system/hardware/discovery.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/span.h"
#include "system/os/clock.h"

/* It borrows nothing, since the thread may outlive its caller. */
struct inquiry {
    atomic_int users;
    struct lattice__arena arena;
    const char *visible;
    size_t expected;
    struct lattice__gpus offered;
    struct lattice__gpu *all;
    size_t count;
    struct lattice__buffer warnings; /* Each is ended by a NUL. */
    lattice_error result;
};

static void release_inquiry(struct inquiry *inquiry)
{
    if (!inquiry || atomic_fetch_sub(&inquiry->users, 1) > 1)
        return;
    lattice__arena_clear(&inquiry->arena);
    lattice__buffer_clear(&inquiry->warnings);
    lattice_free(inquiry);
}
DEFINE_OWNED(struct inquiry, release_inquiry)

static void keep_warning(lattice_log_level level, const char *line, void *inquiry)
{
    (void)level;
    lattice__buffer_append(&((struct inquiry *)inquiry)->warnings, line, strlen(line) + 1);
}

static void *ask(void *userdata)
{
    OWNED(release_inquiry) struct inquiry *inquiry = userdata;
    inquiry->result.status = lattice__gpus_find(&inquiry->arena, inquiry->visible,
                                                &(struct lattice__log){ keep_warning, inquiry },
                                                &inquiry->offered, &inquiry->result);
    if (inquiry->result.status == LATTICE_OK && inquiry->offered.count < inquiry->expected &&
        lattice__gpus_list(&inquiry->arena, &(struct lattice__log){ 0 }, &inquiry->all,
                           &inquiry->count, NULL) != LATTICE_OK)
        inquiry->count = 0;
    return NULL;
}

static lattice_status await_answer(struct inquiry *inquiry, uint64_t limit_ms, lattice_error *error)
{
    pthread_t thread;
    sigset_t all, usual;
    sigfillset(&all);
    inquiry->users++;
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    int result = pthread_create(&thread, NULL, ask, inquiry);
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    if (result != 0) {
        inquiry->users--;
        return lattice__fail_errno(error, result, "", "cannot start a thread");
    }
    uint64_t until_ms = lattice__monotonic_ms() + limit_ms;
    struct timespec until = { (time_t)(until_ms / 1000), (long)(until_ms % 1000) * 1000000 };
    if (pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &until) == 0)
        return LATTICE_OK;
    pthread_detach(thread);
    return lattice__fail(error, LATTICE_ERR_TIMEOUT, "",
                         "the driver did not list the GPUs within %s",
                         lattice__span(limit_ms).text);
}

static struct lattice__discovery copy_answer(struct lattice__arena *arena,
                                             const struct inquiry *inquiry)
{
    struct lattice__discovery discovery = { inquiry->offered };
    struct lattice__gpus *offered = &discovery.offered;
    offered->type = offered->type ? lattice__arena_strdup(arena, offered->type) : NULL;
    offered->uuids = lattice__arena_calloc(arena, offered->count + 1, sizeof(char *));
    discovery.present = lattice__arena_calloc(arena, inquiry->count + 1, sizeof(char *));
    for (size_t i = 0; !arena->failed && i < offered->count; i++)
        offered->uuids[i] = lattice__arena_strdup(arena, inquiry->offered.uuids[i]);
    for (size_t i = 0; !arena->failed && i < inquiry->count; i++)
        discovery.present[i] = lattice__arena_strdup(arena, inquiry->all[i].uuid);
    offered->details = arena->failed ? NULL
                                     : lattice__memdup(inquiry->offered.details,
                                                       offered->count * sizeof(*offered->details));
    return discovery;
}

lattice_status lattice__discover_gpus(struct lattice__arena *arena, const char *visible,
                                      size_t expected, uint64_t limit_ms,
                                      const struct lattice__log *log,
                                      struct lattice__discovery *discovery, lattice_error *error)
{
    OWNED(release_inquiry) struct inquiry *inquiry = lattice__calloc(1, sizeof(*inquiry));
    if (!inquiry)
        return lattice__fail_nomem(error);
    inquiry->users = 1;
    inquiry->expected = expected;
    if (!(inquiry->visible = lattice__arena_strdup(&inquiry->arena, visible)))
        return lattice__fail_nomem(error);
    TRY(await_answer(inquiry, limit_ms, error));
    const struct lattice__buffer *warnings = &inquiry->warnings;
    for (size_t at = 0; at < warnings->size; at += strlen(warnings->data + at) + 1)
        lattice__log(log, LATTICE_LOG_WARNING, "%s", warnings->data + at);
    if (inquiry->result.status != LATTICE_OK)
        return lattice__error_copy(error, &inquiry->result);
    *discovery = copy_answer(arena, inquiry);
    return discovery->offered.details ? LATTICE_OK : lattice__fail_nomem(error);
}
