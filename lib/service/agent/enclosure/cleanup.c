#include "base/text.h"
#include "service/agent/enclosure/enclosure.h"
#include "system/enclosure/scratch.h"
#include "system/enclosure/site_scripts.h"
#include "system/runtime/spool.h"

/* While it is on the worker, it may outlive its attempt. */
struct lattice__attempt_enclosure {
    struct lattice__work work;
    struct lattice__attempt *attempt; /* NULL once that is dropped. */
    struct lattice__arena arena;
    PB(SupervisorOrder) *order;
    bool is_done;
};

static lattice_status add_work(struct lattice__agent *agent, struct lattice__work *work,
                               lattice_error *error)
{
    if (!agent->enclosure->worker)
        TRY(lattice__worker_new(&agent->service.loop, &agent->enclosure->worker, error));
    lattice__worker_add(agent->enclosure->worker, work);
    return LATTICE_OK;
}

static lattice_status sweep(struct lattice__work *work, lattice_error *error)
{
    (void)error;
    lattice__job_scratch_sweep(
        CONTAINER_OF(work, struct lattice__agent_enclosure, sweep)->scratch_parent);
    return LATTICE_OK;
}

static void on_swept(struct lattice__work *work, const lattice_error *failure)
{
    (void)work, (void)failure;
}

lattice_status lattice__cleanup_sweep(struct lattice__agent *agent, lattice_error *error)
{
    struct lattice__agent_enclosure *enclosure = agent->enclosure;
    if (!lattice__job_scratch_set_aside(enclosure->scratch_parent, agent->config.spool_dir))
        return LATTICE_OK;
    enclosure->sweep = (struct lattice__work){ sweep, on_swept };
    return add_work(agent, &enclosure->sweep, error);
}

static lattice_status clean_up(struct lattice__work *work, lattice_error *error)
{
    const PB(Setup) *setup =
        CONTAINER_OF(work, struct lattice__attempt_enclosure, work)->order->setup;
    lattice_status status =
        lattice__epilogue_run(setup->epilogue, &(PB(Outcome))PB_INIT(OUTCOME), error);
    if (setup->scratch)
        lattice__job_scratch_remove(setup->scratch->directory);
    return status;
}

static void release(struct lattice__attempt_enclosure *cleanup)
{
    lattice__arena_clear(&cleanup->arena);
    lattice_free(cleanup);
}

static void on_cleaned(struct lattice__work *work, const lattice_error *failure)
{
    struct lattice__attempt_enclosure *cleanup =
        CONTAINER_OF(work, struct lattice__attempt_enclosure, work);
    struct lattice__attempt *attempt = cleanup->attempt;
    if (!attempt) {
        release(cleanup);
        return;
    }
    cleanup->is_done = true;
    if (failure)
        attempt->duty.outcome.epilogue_failure =
            lattice__text_field(lattice__arena_strdup(&attempt->arena, failure->message));
    lattice__attempts_wake(attempt->agent);
}

static bool is_left_undone(struct lattice__attempt_enclosure *cleanup)
{
    const char *directory = cleanup->attempt->directory;
    PB(Outcome) *outcome;
    return lattice__outcome_read(directory, &cleanup->arena, &outcome, NULL) == LATTICE_ERR_STATE &&
           lattice__order_read(directory, &cleanup->arena, &cleanup->order, NULL) == LATTICE_OK &&
           cleanup->order->setup;
}

bool lattice__cleanup_settle(struct lattice__attempt *attempt)
{
    if (attempt->duty.outcome.kind != PB_ENUM(OUTCOME_KIND, LOST))
        return true;
    if (attempt->enclosure)
        return attempt->enclosure->is_done;
    struct lattice__attempt_enclosure *cleanup = lattice__calloc(1, sizeof(*cleanup));
    if (!cleanup)
        return true;
    *cleanup = (struct lattice__attempt_enclosure){ { clean_up, on_cleaned }, attempt };
    attempt->enclosure = cleanup;
    lattice_error error;
    if (!is_left_undone(cleanup))
        cleanup->is_done = true;
    else if (add_work(attempt->agent, &cleanup->work, &error) != LATTICE_OK)
        on_cleaned(&cleanup->work, &error);
    return cleanup->is_done;
}

void lattice__cleanup_drop(struct lattice__attempt *attempt, bool is_forgotten)
{
    /* The server may have given the attempt up, and so never have waited for its report. */
    if (is_forgotten)
        lattice__cleanup_settle(attempt);
    struct lattice__attempt_enclosure *cleanup = MOVE(attempt->enclosure);
    if (cleanup && cleanup->is_done)
        release(cleanup);
    else if (cleanup)
        cleanup->attempt = NULL;
}
