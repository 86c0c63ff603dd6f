/* The handle, its options and its GPUs. */
#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/trust/model.h"

#define DEFAULT_TO(member, value) ((member) = (member) != 0 ? (member) : (value))

enum {
    LONGEST_TEXT_BYTES = 4096
};

static lattice_status read_options(const lattice_trust_options *given,
                                   lattice_trust_options *options, lattice_error *error)
{
    TRY(lattice__options_copy(options, sizeof(*options), given, error));
    DEFAULT_TO(options->prior_alpha, 100);
    DEFAULT_TO(options->prior_beta, 1);
    DEFAULT_TO(options->half_life_ms, 7 * DAY_MS);
    DEFAULT_TO(options->suspect_below, 0.95);
    DEFAULT_TO(options->quarantine_below, 0.80);
    DEFAULT_TO(options->healthy_from, 0.98);
    DEFAULT_TO(options->strikes, 3);
    DEFAULT_TO(options->failed_runs, 10);
    DEFAULT_TO(options->strike_window_ms, 7 * DAY_MS);
    DEFAULT_TO(options->burst_runs, 5000);
    DEFAULT_TO(options->deep_test_runs, 50000);
    DEFAULT_TO(options->deep_test_delay_ms, HOUR_MS);
    DEFAULT_TO(options->longest_quarantine_ms, 30 * DAY_MS);
    DEFAULT_TO(options->window_ms, HOUR_MS / 12);

    if (!(options->prior_alpha > 0 && options->prior_alpha <= 1e12 && options->prior_beta > 0 &&
          options->prior_beta <= 1e12))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give each above 0, and at most 1e12.",
                             "the prior cannot be Beta(%g, %g)", options->prior_alpha,
                             options->prior_beta);
    if (!(options->quarantine_below > 0 && options->quarantine_below < options->suspect_below &&
          options->suspect_below <= options->healthy_from && options->healthy_from < 1))
        return lattice__fail(error, LATTICE_ERR_INVALID, "They must rise, between 0 and 1.",
                             "quarantine_below, suspect_below and healthy_from are %g, %g and %g",
                             options->quarantine_below, options->suspect_below,
                             options->healthy_from);
    if (options->strikes > MOST_STRIKES || options->failed_runs > MOST_STRIKES)
        return lattice__fail(error, LATTICE_ERR_INVALID, "",
                             "strikes and failed_runs are %" PRIu64 " and %" PRIu64
                             ", and each may be at most %d",
                             options->strikes, options->failed_runs, MOST_STRIKES);
    if (options->triple_strategy > LATTICE_TRIPLE_RANDOM)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "there is no triple strategy %" PRIu32,
                             options->triple_strategy);
    if (options->flags & ~(LATTICE_TRUST_REQUIRE_APPROVAL | LATTICE_TRUST_MANUAL_DEEP_TEST))
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "the flags %#" PRIx32 " are unknown",
                             options->flags);
    return LATTICE_OK;
}

lattice_status lattice_trust_new(const lattice_trust_options *options, lattice_trust **out,
                                 lattice_error *error)
{
    lattice_trust_options filled;
    TRY(read_options(options, &filled, error));
    lattice_trust *trust = lattice__calloc(1, sizeof(*trust));
    if (!trust)
        return lattice__fail_nomem(error);
    trust->options = filled;
    trust->deadline_ms = NEVER;
    *out = trust;
    return LATTICE_OK;
}

static void free_gpu(struct gpu *gpu)
{
    lattice_free(gpu->uuid);
    lattice_free(gpu->node);
    lattice_free(gpu->link_group);
    lattice_free(gpu->dossier);
    lattice_free(gpu);
}
DEFINE_OWNED(struct gpu, free_gpu)

void lattice_trust_free(lattice_trust *trust)
{
    if (!trust)
        return;
    for (size_t i = 0; i < trust->gpu_count; i++)
        free_gpu(trust->gpus[i]);
    lattice_free(trust->gpus);
    lattice_free(trust->due_ms);
    lattice_free(trust->doubters);
    lattice_free(trust->events);
    lattice__map_clear(&trust->by_uuid);
    lattice_free(trust);
}

lattice_status lattice_trust_set_options(lattice_trust *trust, const lattice_trust_options *options,
                                         lattice_error *error)
{
    lattice_trust_options filled;
    TRY(read_options(options, &filled, error));
    trust->options = filled;
    lattice__trust_reschedule_all(trust);
    return LATTICE_OK;
}

const lattice_trust_options *lattice_trust_get_options(const lattice_trust *trust)
{
    return &trust->options;
}

static lattice_status add_gpu(lattice_trust *trust, const char *uuid, uint64_t now_ms,
                              struct gpu **out, lattice_error *error)
{
    size_t count = trust->gpu_count + 1;
    OWNED(free_gpu) struct gpu *gpu = lattice__calloc(1, sizeof(*gpu));
    if (!gpu)
        return lattice__fail_nomem(error);
    gpu->uuid = lattice__strdup(uuid);
    if (!gpu->uuid || !RESERVE(trust->gpus, trust->gpu_capacity, count) ||
        !RESERVE(trust->due_ms, trust->due_capacity, count) ||
        !RESERVE(trust->doubters, trust->doubter_capacity, count) ||
        !lattice__map_put_name(&trust->by_uuid, gpu->uuid, gpu))
        return lattice__fail_nomem(error);
    gpu->number = (lattice_gpu)count;
    gpu->record.state = LATTICE_TRUST_HEALTHY;
    gpu->record.first_seen_ms = gpu->record.since_ms = now_ms;
    trust->due_ms[trust->gpu_count] = NEVER;
    *out = trust->gpus[trust->gpu_count++] = MOVE(gpu);
    return LATTICE_OK;
}

static uint64_t hash_of(const char *text)
{
    uint64_t hash = 0;
    for (; text && *text; text++)
        hash = mixed(hash + (unsigned char)*text);
    return hash;
}

/* Empty is the same as NULL. */
static bool copy_name(const char *name, char **copy)
{
    if (!name || !*name)
        return true;
    *copy = lattice__strdup(name);
    return *copy != NULL;
}

lattice_status lattice_trust_set_gpu(lattice_trust *trust, const lattice_trust_gpu *description,
                                     uint64_t now_ms, lattice_gpu *gpu, lattice_error *error)
{
    lattice_trust_gpu given;
    TRY(lattice__options_copy(&given, sizeof(given), description, error));
    if (!given.uuid || !*given.uuid || strlen(given.uuid) > LONGEST_TEXT_BYTES)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a GPU needs a UUID of 1 to %d bytes",
                             LONGEST_TEXT_BYTES);
    OWNED(lattice_free) char *node = NULL;
    OWNED(lattice_free) char *link_group = NULL;
    if (!copy_name(given.node, &node) || !copy_name(given.link_group, &link_group))
        return lattice__fail_nomem(error);
    struct gpu *known = lattice__map_get_name(&trust->by_uuid, given.uuid);
    if (!known)
        TRY(add_gpu(trust, given.uuid, now_ms, &known, error));

    advance_to(trust, now_ms);
    trust->fleet_size = trust->fleet_size + (node != NULL) - (known->node != NULL);
    lattice_free(known->node);
    lattice_free(known->link_group);
    known->node = MOVE(node);
    known->link_group = MOVE(link_group);
    known->kin = hash_of(given.fingerprint);
    lattice__text_format(known->label, sizeof(known->label), "%s",
                         given.label && *given.label ? given.label : given.uuid);
    *gpu = known->number;
    return LATTICE_OK;
}

lattice_gpu lattice_trust_find_gpu(const lattice_trust *trust, const char *uuid)
{
    const struct gpu *gpu = lattice__map_get_name(&trust->by_uuid, uuid);
    return gpu ? gpu->number : 0;
}

size_t lattice_trust_get_gpu_count(const lattice_trust *trust)
{
    return trust->gpu_count;
}

void lattice_trust_set_use(lattice_trust *trust, lattice_gpu gpu, lattice_gpu_use use)
{
    struct gpu *known = gpu_at(trust, gpu);
    if (known)
        known->use = (uint32_t)use > LATTICE_GPU_UNREACHABLE ? LATTICE_GPU_UNREACHABLE : use;
}

lattice_status lattice__trust_find(const lattice_trust *trust, lattice_gpu number, struct gpu **gpu,
                                   lattice_error *error)
{
    *gpu = gpu_at(trust, number);
    if (!*gpu)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Add it with lattice_trust_set_gpu().",
                             "there is no GPU number %" PRIu32, number);
    return LATTICE_OK;
}

lattice_status lattice__trust_prepare(lattice_trust *trust, struct gpu *gpu, size_t changes,
                                      lattice_error *error)
{
    if (trust->first_event > trust->event_count / 2) {
        trust->event_count -= trust->first_event;
        memmove(trust->events, trust->events + trust->first_event,
                trust->event_count * sizeof(*trust->events));
        trust->first_event = 0;
    }
    if (!RESERVE(trust->events, trust->event_capacity,
                 trust->event_count + changes * EVENTS_PER_CHANGE))
        return lattice__fail_nomem(error);
    if (gpu && !gpu->dossier) {
        gpu->dossier = lattice__calloc(1, sizeof(*gpu->dossier));
        if (!gpu->dossier)
            return lattice__fail_nomem(error);
    }
    return LATTICE_OK;
}
