#include "base/error.h"
#include "base/memory.h"
#include "core/message/job.h"

struct explanation_with_text {
    lattice_job_explanation explanation;
    struct lattice__arena arena;
};

DEFINE_OWNED(lattice_job_explanation, lattice_job_explanation_free)

lattice_status lattice__explanation_from_message(const PB(Explanation) *message,
                                                 lattice_job_explanation **out,
                                                 lattice_error *error)
{
    struct explanation_with_text *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    OWNED(lattice_job_explanation_free) lattice_job_explanation *explanation = &made->explanation;
    struct lattice__arena *arena = &made->arena;
    const PB(Explanation) *copy = lattice__message_copy(arena, message);
    uint64_t *holders = lattice__arena_calloc(arena, message->n_holders, sizeof(*holders));
    lattice_job_factor *factors =
        lattice__arena_calloc(arena, message->n_factors, sizeof(*factors));
    const char **advice = lattice__arena_calloc(arena, message->n_advice, sizeof(*advice));
    if (arena->failed)
        return lattice__fail_nomem(error);

    for (size_t i = 0; i < copy->n_holders; i++)
        holders[i] = copy->holders[i]->id;
    for (size_t i = 0; i < copy->n_factors; i++) {
        const PB(Factor) *factor = copy->factors[i];
        factors[i] =
            (lattice_job_factor){ factor->name, factor->weight, factor->value, factor->share };
    }
    for (size_t i = 0; i < copy->n_advice; i++)
        advice[i] = copy->advice[i]->text;
    *explanation = (lattice_job_explanation){
        .id = copy->id,
        .reason = copy->reason,
        .message = copy->message,
        .holders = holders,
        .holder_count = copy->n_holders,
        .factors = factors,
        .factor_count = copy->n_factors,
        .advice = advice,
        .advice_count = copy->n_advice,
        .score = copy->score,
        .jobs_ahead = copy->jobs_ahead,
        .expected_start_time_ms = copy->expected_start_time_ms,
        .state = (lattice_job_state)copy->state,
    };
    *out = MOVE(explanation);
    return LATTICE_OK;
}

void lattice_job_explanation_free(lattice_job_explanation *explanation)
{
    if (!explanation)
        return;
    struct explanation_with_text *made =
        CONTAINER_OF(explanation, struct explanation_with_text, explanation);
    lattice__arena_clear(&made->arena);
    lattice_free(made);
}
