#include "system/hardware/gpus.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "system/hardware/nvml.h"

const char *lattice__gpus_visible_here(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    return !visible ? "all" : *visible ? visible : "none";
}

/* What people write after --gres=gpu: "NVIDIA A100-SXM4-80GB" is a100, and "NVIDIA GeForce RTX
 * 4090" is rtx4090. A model without a number goes by its words. */
static const char *type_of(struct lattice__arena *arena, const struct lattice__gpu *gpu)
{
    char words[sizeof(gpu->model)] = "", whole[sizeof(gpu->model)] = "", *rest;
    for (size_t i = 0; i + 1 < sizeof(words) && gpu->model[i]; i++) {
        unsigned char byte = (unsigned char)gpu->model[i];
        words[i] = (char)(byte < 0x80 && isalnum(byte) ? tolower(byte) : ' ');
    }
    const char *before = "";
    for (char *word = strtok_r(words, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (strpbrk(word, "0123456789"))
            return lattice__arena_format(arena, "%s%s", isdigit(*word) ? before : "", word);
        if (strcmp(word, "nvidia") == 0)
            continue;
        size_t used = strlen(whole);
        lattice__text_format(whole + used, sizeof(whole) - used, "%s%s", used ? "_" : "", word);
        before = word;
    }
    return lattice__arena_strdup(arena, *whole ? whole : "nvidia");
}

/* By its index, or by enough of its UUID to tell it from the others; NULL if that is none. */
static const struct lattice__gpu *named(const char *name, const struct lattice__gpu *all,
                                        size_t count)
{
    uint64_t index;
    if (lattice__text_to_number(name, &index))
        return index < count ? &all[index] : NULL;
    const struct lattice__gpu *found = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!lattice__text_starts_with(all[i].uuid, name))
            continue;
        if (found)
            return NULL;
        found = &all[i];
    }
    return found;
}

static void offer(struct lattice__arena *arena, const struct lattice__gpu *gpu,
                  const struct lattice__log *log, struct lattice__gpus *gpus)
{
    for (size_t i = 0; i < gpus->count; i++) {
        if (gpus->uuids[i] == gpu->uuid)
            return;
    }
    if (gpu->is_partitioned) {
        lattice__log(log, LATTICE_LOG_WARNING, "%s is left out: it is in MIG mode", gpu->uuid);
        return;
    }
    const char *type = type_of(arena, gpu);
    gpus->type = !gpus->type || !type || strcmp(type, gpus->type) == 0 ? type : "mixed";
    gpus->uuids[gpus->count++] = gpu->uuid;
    gpus->power_watts += gpu->power_limit_watts;
}

lattice_status lattice__gpus_find(struct lattice__arena *arena, const char *visible,
                                  const struct lattice__log *log, struct lattice__gpus *gpus,
                                  lattice_error *error)
{
    struct lattice__gpu *all = NULL;
    size_t count = 0;
    if (strstr(visible, "MIG-"))
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED,
                             "Name whole GPUs in CUDA_VISIBLE_DEVICES.",
                             "MIG instances cannot be given to jobs");
    if (strcmp(visible, "none") != 0)
        TRY(lattice__nvml_list(arena, log, &all, &count, error));
    struct lattice__gpus found = {
        .uuids = lattice__arena_calloc(arena, count + 1, sizeof(*found.uuids)),
    };
    bool takes_all = strcmp(visible, "all") == 0;
    char *names = lattice__arena_strdup(arena, takes_all || !count ? "" : visible), *rest;
    if (!found.uuids || !names)
        return lattice__fail_nomem(error);

    for (size_t i = 0; takes_all && i < count; i++)
        offer(arena, &all[i], log, &found);
    for (char *name = strtok_r(names, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        const struct lattice__gpu *gpu = named(name, all, count);
        if (!gpu) {
            lattice__log(log, LATTICE_LOG_WARNING,
                         "\"%.80s\" names no one GPU, so the list of visible ones ends before it, "
                         "as it does for CUDA",
                         name);
            break;
        }
        offer(arena, gpu, log, &found);
    }
    if (arena->failed)
        return lattice__fail_nomem(error);
    *gpus = found;
    return LATTICE_OK;
}
