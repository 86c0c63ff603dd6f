#include "system/hardware/gpus.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "system/hardware/nvml.h"
#include "system/hardware/rocm.h"

const char *lattice__gpus_visible_here(void)
{
    const char *visible = lattice__rocm_is_present() ? getenv("ROCR_VISIBLE_DEVICES") : NULL;
    if (!visible)
        visible = getenv("CUDA_VISIBLE_DEVICES");
    return !visible ? "all" : *visible ? visible : "none";
}

lattice_status lattice__gpus_list(struct lattice__arena *arena, const struct lattice__log *log,
                                  struct lattice__gpu **gpus, size_t *count, lattice_error *error)
{
    /* Jobs are told their GPUs in one variable, which cannot name those of two vendors. */
    TRY(lattice__nvml_list(arena, lattice__rocm_is_present() ? &(struct lattice__log){ 0 } : log,
                           gpus, count, error));
    if (*count || !lattice__rocm_is_present())
        return LATTICE_OK;
    return lattice__rocm_list(arena, log, gpus, count, error);
}

/* By the index of a card, or by enough of a UUID to tell it from the others; NULL if that is none.
 */
static const struct lattice__gpu *named(const char *name, const struct lattice__gpu *all,
                                        size_t count)
{
    uint64_t index, cards = 0;
    bool is_index = lattice__text_to_number(name, &index);
    const struct lattice__gpu *found = NULL;
    for (size_t i = 0; i < count; i++) {
        if (is_index ? *all[i].card_uuid || cards++ != index
                     : !lattice__text_starts_with(all[i].uuid, name))
            continue;
        if (found)
            return NULL;
        found = &all[i];
    }
    return found;
}

static void offer_one(struct lattice__arena *arena, const struct lattice__gpu *gpu,
                      struct lattice__gpus *gpus)
{
    for (size_t i = 0; i < gpus->count; i++) {
        if (gpus->uuids[i] == gpu->uuid)
            return;
    }
    const char *type = lattice__arena_strdup(arena, lattice__gpu_type_of(gpu->model).text);
    gpus->type = !gpus->type || !type || strcmp(type, gpus->type) == 0 ? type : "mixed";
    gpus->details[gpus->count] = *gpu;
    gpus->uuids[gpus->count++] = gpu->uuid;
    gpus->power_watts += gpu->power_limit_watts;
}

/* A card in MIG mode stands for its instances. */
static void offer(struct lattice__arena *arena, const struct lattice__gpu *gpu,
                  const struct lattice__gpu *end, const struct lattice__log *log,
                  struct lattice__gpus *gpus)
{
    if (!gpu->is_in_mig_mode) {
        offer_one(arena, gpu, gpus);
        return;
    }
    if (gpu + 1 == end || !*gpu[1].card_uuid)
        lattice__log(log, LATTICE_LOG_WARNING,
                     "%s is left out: it is in MIG mode, and has no instance", gpu->uuid);
    while (++gpu < end && *gpu->card_uuid)
        offer_one(arena, gpu, gpus);
}

/* Jobs know a GPU without a UUID by its place among the node's, which has to be the driver's. */
static lattice_status check_places(const struct lattice__gpus *gpus, const struct lattice__gpu *all,
                                   lattice_error *error)
{
    for (size_t i = 0; i < gpus->count; i++) {
        if (lattice__text_starts_with(gpus->uuids[i], LATTICE__LOCAL_GPU_PREFIX) &&
            gpus->uuids[i] != all[i].uuid)
            return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                                 "Make all of them visible, or the first few in their order.",
                                 "these AMD GPUs have no UUIDs, so they cannot be numbered anew");
    }
    return LATTICE_OK;
}

lattice_status lattice__gpus_find(struct lattice__arena *arena, const char *visible,
                                  const struct lattice__log *log, struct lattice__gpus *gpus,
                                  lattice_error *error)
{
    struct lattice__gpu *all = NULL;
    size_t count = 0;
    if (strcmp(visible, "none") != 0)
        TRY(lattice__gpus_list(arena, log, &all, &count, error));
    struct lattice__gpus found = {
        .uuids = lattice__arena_calloc(arena, count + 1, sizeof(*found.uuids)),
        .details = lattice__arena_calloc(arena, count + 1, sizeof(*found.details)),
    };
    bool takes_all = strcmp(visible, "all") == 0;
    char *names = lattice__arena_strdup(arena, takes_all || !count ? "" : visible), *rest;
    if (!found.uuids || !found.details || !names)
        return lattice__fail_nomem(error);

    for (size_t i = 0; takes_all && i < count; i++)
        offer(arena, &all[i], all + count, log, &found);
    for (char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        const struct lattice__gpu *gpu = named(name, all, count);
        if (!gpu) {
            lattice__log(log, LATTICE_LOG_WARNING,
                         "\"%.80s\" names no one GPU, so the list of visible ones ends before it, "
                         "as it does for CUDA",
                         name);
            break;
        }
        offer(arena, gpu, all + count, log, &found);
    }
    if (arena->failed)
        return lattice__fail_nomem(error);
    TRY(check_places(&found, all, error));
    *gpus = found;
    return LATTICE_OK;
}
