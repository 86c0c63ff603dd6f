#include <string.h>

#include "core/state/apply.h"

/* NULL if the job is in no chain of this kind. */
static const char *name_in(const PB(AllocationSpec) *spec, int kind)
{
    for (size_t i = 0; kind == LATTICE__BY_MUTEX && i < spec->n_depends_on; i++) {
        const PB(Dependency) *each = spec->depends_on[i];
        if (each->condition == PB_ENUM(CONDITION, MUTEX) && *each->ref)
            return each->ref;
    }
    return kind == LATTICE__BY_NAME ? spec->name : NULL;
}

lattice_status lattice__check_mutexes(const PB(AllocationSpec) *spec, lattice_error *error)
{
    size_t counts[LATTICE__CHAIN_COUNT] = { 0 };
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        const PB(Dependency) *each = spec->depends_on[i];
        if (each->condition == PB_ENUM(CONDITION, MUTEX) && ++counts[*each->ref != '\0'] > 1)
            return lattice__fail(error, LATTICE_ERR_INVALID,
                                 "Give one name to all that they guard.",
                                 "a job can have one mutex with a name, and one without");
    }
    return LATTICE_OK;
}

static uint64_t key_of(const struct lattice__allocation *job, int kind, const char *name)
{
    uint64_t key =
        (uint64_t)job->submission->owner->uid * LATTICE__CHAIN_COUNT + (uint64_t)kind + 1;
    for (; *name; name++)
        key = (key ^ (uint8_t)*name ^ key >> 29) * 0x9e3779b97f4a7c15;
    return key;
}

void lattice__chains_join(struct lattice__records *records, struct lattice__allocation *job)
{
    for (int kind = 0; kind < LATTICE__CHAIN_COUNT; kind++) {
        const char *name = name_in(job->submission->spec, kind);
        if (!name)
            continue;
        uint64_t key = key_of(job, kind, name);
        struct lattice__allocation *last = lattice__map_get(&records->last_in_chain, key);
        job->chains[kind].earlier = last;
        if (last)
            last->chains[kind].later = job;
        lattice__map_put(&records->last_in_chain, key, job);
    }
}

void lattice__chains_leave(struct lattice__records *records, struct lattice__allocation *job)
{
    for (int kind = 0; kind < LATTICE__CHAIN_COUNT; kind++) {
        const char *name = name_in(job->submission->spec, kind);
        struct lattice__chain chain = job->chains[kind];
        job->chains[kind] = (struct lattice__chain){ 0 };
        if (chain.earlier)
            chain.earlier->chains[kind].later = chain.later;
        if (chain.later) {
            chain.later->chains[kind].earlier = chain.earlier;
        } else if (name) {
            uint64_t key = key_of(job, kind, name);
            lattice__map_remove(&records->last_in_chain, key);
            if (chain.earlier) /* Into the room that was just made. */
                lattice__map_put(&records->last_in_chain, key, chain.earlier);
        }
    }
}

struct lattice__allocation *lattice__mutex_holder(const struct lattice__allocation *from,
                                                  const PB(Submission) *waiter,
                                                  const PB(Dependency) *mutex)
{
    int kind = *mutex->ref ? LATTICE__BY_MUTEX : LATTICE__BY_NAME;
    struct lattice__allocation *job = from->chains[kind].earlier;
    while (job && (lattice__allocation_has_ended(job) ||
                   job->submission->owner->uid != waiter->owner->uid ||
                   strcmp(lattice__text_field(name_in(job->submission->spec, kind)),
                          lattice__text_field(name_in(waiter->spec, kind))) != 0))
        job = job->chains[kind].earlier;
    return job;
}
