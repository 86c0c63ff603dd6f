/* Options about how a job lives: liveness, scaling, checkpoints and telemetry. */
#include <string.h>

#include <lattice/units.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/json.h"
#include "core/message/workload.h"
#include "core/slurm/option.h"

/* As in Slurm's options, a number alone counts seconds. */
static lattice_status read_ms(const struct lattice__given *given, uint64_t *ms,
                              lattice_error *error)
{
    uint64_t seconds;
    if (lattice__text_to_number(given->value, &seconds))
        *ms = LESSER(seconds, UINT32_MAX) * 1000;
    else
        TRY(lattice_duration_parse(given->value, ms, error));
    if (*ms / 1000 >= INT32_MAX)
        return lattice__refuse_value(given, "is too long", "Write it as 30s or 5m.", error);
    return LATTICE_OK;
}

static lattice_status read_some_ms(const struct lattice__given *given, uint64_t *ms,
                                   lattice_error *error)
{
    TRY(read_ms(given, ms, error));
    return *ms ? LATTICE_OK
               : lattice__refuse_value(given, "is no time at all", "Write it as 30s or 5m.", error);
}

lattice_status lattice__take_ms(struct lattice__draft *draft, const struct lattice__given *given,
                                lattice_error *error)
{
    return read_some_ms(given, DRAFT_MEMBER(uint64_t, draft, given), error);
}

lattice_status lattice__take_ms_or_none(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    uint64_t ms;
    TRY(read_ms(given, &ms, error));
    *DRAFT_MEMBER(int64_t, draft, given) = ms ? (int64_t)ms : -1;
    return LATTICE_OK;
}

lattice_status lattice__take_seconds(struct lattice__draft *draft,
                                     const struct lattice__given *given, lattice_error *error)
{
    uint64_t ms;
    TRY(read_some_ms(given, &ms, error));
    *DRAFT_MEMBER(uint32_t, draft, given) = (uint32_t)((ms + 999) / 1000);
    return LATTICE_OK;
}

lattice_status lattice__take_seconds_or_none(struct lattice__draft *draft,
                                             const struct lattice__given *given,
                                             lattice_error *error)
{
    uint64_t ms;
    TRY(read_ms(given, &ms, error));
    *DRAFT_MEMBER(int32_t, draft, given) = ms ? (int32_t)((ms + 999) / 1000) : -1;
    return LATTICE_OK;
}

lattice_status lattice__take_level(struct lattice__draft *draft, const struct lattice__given *given,
                                   lattice_error *error)
{
    return lattice__scale_target_read(given->value, DRAFT_MEMBER(double, draft, given), error);
}

lattice_status lattice__take_liveness(struct lattice__draft *draft,
                                      const struct lattice__given *given, lattice_error *error)
{
    PB(LivenessProbeSpec) probe = PB_INIT(LIVENESS_PROBE_SPEC);
    if (*given->value)
        TRY(lattice__message_read_text_form(&draft->arena, given->value, &probe, error));
    return lattice__take_text(draft, given, error);
}

static void forget_checkpoints(lattice_job_spec *spec)
{
    spec->checkpoint_strategy = spec->checkpoint_protocol = 0;
    spec->checkpoint_port = spec->checkpoint_signal = 0;
    spec->checkpoint_timeout_ms = spec->checkpoint_size_bytes = 0;
    spec->checkpoint_dir = spec->resume_from = NULL;
}

/* A strategy and a protocol may come in separate uses, each of which replaces its own kind. */
lattice_status lattice__take_checkpoint(struct lattice__draft *draft,
                                        const struct lattice__given *given, lattice_error *error)
{
    if (given->dialect != LATTICE_DIALECT_LATTICE && lattice__is_slurm_time(given->value)) {
        lattice__warn_once(draft, given, "has no effect with an interval",
                           "--checkpoint=signal has one made whenever it is worth its cost");
        return LATTICE_OK;
    }
    PB(CheckpointSpec) chosen = PB_INIT(CHECKPOINT_SPEC);
    if (*given->value)
        TRY(lattice__message_read_text_form(&draft->arena, given->value, &chosen, error));
    lattice_job_spec *spec = &draft->spec;
    bool overrules = draft->checkpoint_source && draft->checkpoint_source < given->place.source;
    bool has_none = chosen.strategy == PB_ENUM(CHECKPOINT_STRATEGY, NONE) ||
                    spec->checkpoint_strategy == LATTICE_JOB_CHECKPOINT_NONE;
    if (!*given->value || (overrules && has_none))
        forget_checkpoints(spec);
    draft->checkpoint_source = given->place.source;
    if (chosen.strategy)
        spec->checkpoint_strategy = chosen.strategy;
    if (chosen.protocol)
        spec->checkpoint_protocol = chosen.protocol;
    return LATTICE_OK;
}

lattice_status lattice__take_telemetry(struct lattice__draft *draft,
                                       const struct lattice__given *given, lattice_error *error)
{
    int mode;
    TRY(lattice__enum_read(PB_TYPE(telemetry_mode), given->value, &mode, error));
    draft->spec.telemetry = (uint32_t)mode;
    return LATTICE_OK;
}
