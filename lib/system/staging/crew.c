/* Several files at a time, since a small one takes a round trip and little else. */
#include "base/memory.h"
#include "system/staging/stager.h"

struct crew {
    const struct lattice__chore *chore;
    pthread_mutex_t mutex;
    lattice_error failure; /* The first. */
};

struct hand {
    struct crew *crew;
    struct lattice__s3 *s3;
    pthread_t thread;
    bool has_thread;
};

static bool take_item(struct crew *crew, const lattice_error *last, struct lattice__item *item)
{
    pthread_mutex_lock(&crew->mutex);
    if (last && !crew->failure.status)
        crew->failure = *last;
    bool has_one = !crew->failure.status && lattice__manifest_next(crew->chore->manifest, item,
                                                                   &crew->failure) == LATTICE_OK;
    pthread_mutex_unlock(&crew->mutex);
    return has_one;
}

static void *work(void *userdata)
{
    struct hand *hand = userdata;
    const struct lattice__chore *chore = hand->crew->chore;
    struct lattice__item item;
    lattice_error error;
    for (bool has_failed = false; take_item(hand->crew, has_failed ? &error : NULL, &item);)
        has_failed = chore->handle(chore->userdata, hand->s3, &item, &error) != LATTICE_OK;
    return NULL;
}

lattice_status lattice__crew_run(const struct lattice__chore *chore, size_t threads,
                                 lattice_error *error)
{
    TRY(lattice__manifest_rewind(chore->manifest, error));
    size_t count = GREATER(LESSER(threads, chore->manifest->file_count), 1);
    OWNED(lattice_free) struct hand *hands = lattice__calloc(count, sizeof(*hands));
    if (!hands)
        return lattice__fail_nomem(error);
    struct crew crew = { chore, PTHREAD_MUTEX_INITIALIZER };
    for (size_t i = 0; i < count; i++) {
        hands[i].crew = &crew;
        if (chore->location && !crew.failure.status)
            lattice__stager_connect(chore->stager, chore->location, &hands[i].s3, &crew.failure);
    }
    for (size_t i = 1; i < count; i++)
        hands[i].has_thread = pthread_create(&hands[i].thread, NULL, work, &hands[i]) == 0;
    work(&hands[0]);
    for (size_t i = 0; i < count; i++) {
        if (hands[i].has_thread)
            pthread_join(hands[i].thread, NULL);
        lattice__s3_free(hands[i].s3);
    }
    return crew.failure.status ? lattice__error_copy(error, &crew.failure) : LATTICE_OK;
}
