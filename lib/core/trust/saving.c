/* The saved forms of an engine and of its parts. */
#include <string.h>

#include "base/memory.h"
#include "core/trust/codec.h"

enum {
    FORMAT_VERSION = 1
};

static const struct lattice__format engine_format = { "LTE", "trust", FORMAT_VERSION };
static const struct lattice__format gpu_format = { "LTG", "trust", FORMAT_VERSION };
static const struct lattice__format fleet_format = { "LTF", "trust", FORMAT_VERSION };

static lattice_status finish_reading(struct codec *codec, lattice_error *error)
{
    codec->failed |= codec->at != codec->end;
    return lattice__codec_check(codec, error);
}

struct description {
    lattice_trust_gpu is;
    uint64_t kin;
    uint32_t use;
};

static void code_description(struct codec *codec, struct description *description)
{
    lattice__code_text(codec, &description->is.uuid);
    lattice__code_text(codec, &description->is.label);
    lattice__code_text(codec, &description->is.node);
    lattice__code_text(codec, &description->is.link_group);
    lattice__code_64(codec, &description->kin);
    lattice__code_32(codec, &description->use, LATTICE_GPU_UNREACHABLE);
}

static void code_engine(struct codec *codec, lattice_trust *trust)
{
    lattice__code_64(codec, &trust->now_ms);
    lattice__trust_code_fleet(codec, &trust->fleet);
    for (size_t i = 0; i < REMEMBERED_PASSES; i++) {
        lattice__code_64(codec, &trust->passes[i].key);
        if (trust->passes[i].key)
            lattice__code_32(codec, &trust->passes[i].gpu, (uint32_t)trust->gpu_count);
    }
    for (size_t i = 0; i < trust->gpu_count && !codec->failed; i++) {
        struct gpu *gpu = trust->gpus[i];
        lattice__trust_code_gpu(codec, &gpu->record, &gpu->dossier);
    }
}

lattice_status lattice_trust_save(const lattice_trust *trust, void **bytes, size_t *size,
                                  lattice_error *error)
{
    struct lattice__buffer out = { 0 };
    struct codec codec = lattice__codec_start_writing(&engine_format, &out);
    codec.context = trust;
    lattice__trust_code_options(&codec, (lattice_trust_options *)&trust->options);
    lattice__code_64(&codec, &(uint64_t){ trust->gpu_count });
    for (size_t i = 0; i < trust->gpu_count; i++) {
        const struct gpu *gpu = trust->gpus[i];
        struct description description = { { 0, gpu->uuid, gpu->label, gpu->node, gpu->link_group },
                                           gpu->kin,
                                           gpu->use };
        code_description(&codec, &description);
    }
    code_engine(&codec, (lattice_trust *)trust);
    return lattice__codec_finish_writing(&codec, bytes, size, error);
}

/* What the caller would be told is invalid means, in saved bytes, that they are damaged. */
static lattice_status check_call(struct codec *codec, lattice_status status, lattice_error *error)
{
    codec->arena.failed |= status == LATTICE_ERR_NOMEM;
    codec->failed |= status != LATTICE_OK;
    return lattice__codec_check(codec, error);
}

lattice_status lattice_trust_restore(const void *bytes, size_t size, lattice_trust **out,
                                     lattice_error *error)
{
    OWNED(lattice__codec_clear) struct codec codec = { 0 };
    OWNED(lattice_trust_free) lattice_trust *trust = NULL;
    lattice_trust_options options = { .size = sizeof(options) };
    uint64_t count = 0;
    TRY(lattice__codec_start_reading(&codec, &engine_format, bytes, size, error));
    lattice__trust_code_options(&codec, &options);
    lattice__code_64(&codec, &count);
    TRY(check_call(&codec, lattice_trust_new(&options, &trust, NULL), error));
    codec.context = trust;
    for (uint64_t i = 0; i < count; i++) {
        struct description description = { .is.size = sizeof(description.is) };
        lattice_gpu number = 0;
        code_description(&codec, &description);
        TRY(check_call(&codec, lattice_trust_set_gpu(trust, &description.is, 0, &number, NULL),
                       error));
        codec.failed |= number != i + 1;
        trust->gpus[number - 1]->kin = description.kin;
        trust->gpus[number - 1]->use = description.use;
    }
    code_engine(&codec, trust);
    TRY(finish_reading(&codec, error));
    trust->at_ms = trust->now_ms;
    for (size_t i = 0; i < trust->gpu_count; i++)
        lattice__trust_index_doubts(trust, trust->gpus[i]);
    *out = MOVE(trust);
    return LATTICE_OK;
}

lattice_status lattice_trust_save_part(const lattice_trust *trust, lattice_gpu gpu, void **bytes,
                                       size_t *size, lattice_error *error)
{
    struct gpu *known = NULL;
    if (gpu)
        TRY(lattice__trust_find(trust, gpu, &known, error));
    struct lattice__buffer out = { 0 };
    struct codec codec = lattice__codec_start_writing(known ? &gpu_format : &fleet_format, &out);
    codec.context = trust;
    if (known) {
        lattice__code_text(&codec, &(const char *){ known->uuid });
        lattice__trust_code_gpu(&codec, &known->record, &known->dossier);
    } else {
        lattice__trust_code_fleet(&codec, (struct fleet *)&trust->fleet);
    }
    return lattice__codec_finish_writing(&codec, bytes, size, error);
}

static lattice_status restore_fleet(lattice_trust *trust, struct codec *codec, lattice_error *error)
{
    struct fleet fleet = { 0 };
    lattice__trust_code_fleet(codec, &fleet);
    TRY(finish_reading(codec, error));
    fleet.last_order_id = GREATER(fleet.last_order_id, trust->fleet.last_order_id);
    fleet.last_turn = GREATER(fleet.last_turn, trust->fleet.last_turn);
    trust->fleet = fleet;
    lattice__trust_reschedule_all(trust);
    return LATTICE_OK;
}

static lattice_status restore_gpu(lattice_trust *trust, struct gpu *gpu, struct codec *codec,
                                  lattice_error *error)
{
    OWNED(lattice_free) struct dossier *dossier = NULL;
    struct record record = { 0 };
    const char *uuid = NULL;
    lattice__code_text(codec, &uuid);
    lattice__trust_code_gpu(codec, &record, &dossier);
    TRY(finish_reading(codec, error));
    if (strcmp(uuid, gpu->uuid) != 0)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "", "the saved trust of %s is not for %s",
                             uuid, gpu->uuid);
    lattice_free(gpu->dossier);
    gpu->dossier = MOVE(dossier);
    gpu->record = record;
    struct fleet *fleet = &trust->fleet;
    fleet->last_turn = GREATER(fleet->last_turn, record.turn);
    for (uint32_t i = 0; i < record.order_count; i++)
        fleet->last_order_id = GREATER(fleet->last_order_id, record.orders[i].is.id);
    lattice__trust_index_doubts(trust, gpu);
    return LATTICE_OK;
}

lattice_status lattice_trust_restore_part(lattice_trust *trust, lattice_gpu gpu, const void *bytes,
                                          size_t size, lattice_error *error)
{
    struct gpu *known = NULL;
    if (gpu)
        TRY(lattice__trust_find(trust, gpu, &known, error));
    OWNED(lattice__codec_clear) struct codec codec = { .context = trust };
    TRY(lattice__codec_start_reading(&codec, known ? &gpu_format : &fleet_format, bytes, size,
                                     error));
    return known ? restore_gpu(trust, known, &codec, error) : restore_fleet(trust, &codec, error);
}
