/* Chooses the GPUs of a round. */
#include <string.h>

#include "core/trust/model.h"

/* The lowest is chosen; the class counts first. */
struct rank {
    unsigned class;
    double value;
};

struct search {
    const lattice_trust *trust;
    uint64_t now_ms;
    bool has_target;
    struct gpu *chosen[3];
    size_t count;
    struct lattice__map spare; /* Fingerprints with three idle GPUs. */
};

static bool is_available(const struct search *search, const struct gpu *gpu)
{
    return gpu->node && is_in_service(gpu) &&
           (gpu->use == LATTICE_GPU_IDLE || (search->has_target && gpu->use == LATTICE_GPU_BUSY));
}

static struct rank rank_of(const struct search *search, const struct gpu *gpu)
{
    const lattice_trust *trust = search->trust;
    bool is_suspect = gpu->record.state == LATTICE_TRUST_SUSPECT;
    double waited = (double)earlier_by(trust->fleet.last_turn, gpu->record.turn) + 1;
    if (search->has_target) {
        struct beta belief = lattice__trust_beta(trust, gpu, search->now_ms, true);
        /* Two GPUs of one node can share a fault of its power or its software. */
        bool is_neighbour = false;
        for (size_t i = 0; i < search->count; i++)
            is_neighbour |=
                search->chosen[i]->node && strcmp(search->chosen[i]->node, gpu->node) == 0;
        return (struct rank){ 4 * is_suspect + 2 * (gpu->use != LATTICE_GPU_IDLE) + is_neighbour,
                              belief.beta / belief.alpha };
    }
    if (trust->options.triple_strategy == LATTICE_TRIPLE_ROUND_ROBIN)
        return (struct rank){ 0, -waited };
    if (trust->options.triple_strategy == LATTICE_TRIPLE_RANDOM) {
        uint64_t draw = mixed(mixed(trust->options.seed) + trust->fleet.last_turn);
        return (struct rank){ 0, (double)mixed(draw + gpu->number) };
    }
    if (search->count)
        return (struct rank){ is_suspect, -waited };
    /* Each unit of evidence against a GPU brings its turn round once more. */
    double against = gpu->dossier ? lattice__trust_beta(trust, gpu, search->now_ms, true).beta -
                                        trust->options.prior_beta
                                  : 0;
    return (struct rank){ !is_suspect, -waited * (1 + against) };
}

static bool choose_next(struct search *search)
{
    struct gpu *best = NULL;
    struct rank best_rank = { 0 };
    for (size_t i = 0; i < search->trust->gpu_count; i++) {
        struct gpu *gpu = search->trust->gpus[i];
        if (!is_available(search, gpu) || gpu == search->chosen[0] || gpu == search->chosen[1] ||
            (search->count ? gpu->kin != search->chosen[0]->kin
                           : !lattice__map_get(&search->spare, gpu->kin)))
            continue;
        struct rank rank = rank_of(search, gpu);
        if (!best || rank.class < best_rank.class ||
            (rank.class == best_rank.class && rank.value < best_rank.value)) {
            best = gpu;
            best_rank = rank;
        }
    }
    search->chosen[search->count++] = best;
    return best != NULL;
}

static bool find_spare(struct search *search)
{
    OWNED(lattice__map_clear) struct lattice__map one = { 0 };
    OWNED(lattice__map_clear) struct lattice__map two = { 0 };
    for (size_t i = 0; i < search->trust->gpu_count; i++) {
        struct gpu *gpu = search->trust->gpus[i];
        if (!is_available(search, gpu) || lattice__map_get(&search->spare, gpu->kin))
            continue;
        struct lattice__map *next = lattice__map_get(&two, gpu->kin)   ? &search->spare
                                    : lattice__map_get(&one, gpu->kin) ? &two
                                                                       : &one;
        if (!lattice__map_put(next, gpu->kin, gpu))
            return false;
    }
    return true;
}

static lattice_status fill(struct search *search, lattice_error *error)
{
    if (!search->has_target && !find_spare(search))
        return lattice__fail_nomem(error);
    while (search->count < 3) {
        if (choose_next(search))
            continue;
        if (search->has_target)
            return lattice__fail(error, LATTICE_ERR_STATE,
                                 "A vote needs three GPUs of one model, driver and build.",
                                 "GPU %s has fewer than two reachable peers in service with its "
                                 "fingerprint",
                                 search->chosen[0]->label);
        return lattice__fail(error, LATTICE_ERR_STATE, "Name a GPU, or wait for some to be idle.",
                             "no three idle GPUs in service have one fingerprint");
    }
    return LATTICE_OK;
}

lattice_status lattice_trust_choose_triple(lattice_trust *trust, lattice_gpu target,
                                           uint64_t now_ms, lattice_triple *triple,
                                           lattice_error *error)
{
    struct search search = { trust, now_ms, .has_target = target != 0, .count = target != 0 };
    if (target)
        TRY(lattice__trust_find(trust, target, &search.chosen[0], error));
    lattice_status status = fill(&search, error);
    lattice__map_clear(&search.spare);
    TRY(status);
    for (size_t i = 0; i < 3; i++) {
        search.chosen[i]->record.turn = ++trust->fleet.last_turn;
        triple->gpus[i] = search.chosen[i]->number;
    }
    return LATTICE_OK;
}
