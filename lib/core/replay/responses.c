/* The real health engine, amid stand-ins for monitors, agents and the people whom it calls. It is
 * told what a server would tell it, and never which node has a fault. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "core/replay/incidents.h"

#define MONITOR "replay"
#define PERSON "operator"
#define BLAME_CHECK "JobsKeepFailing"

/* As a server has them: see doc/job-or-node.md. */
enum {
    MOST_AVOIDED = 32,
    MOST_AVOIDED_AT_ONCE = 8,
};

static uint64_t when_noticed_ms(const struct lattice__simulation *sim)
{
    return sim->meter.now_ms + sim->trace->assumptions.notice_ms;
}

void lattice__responses_on_use(const struct lattice__simulation *sim,
                               const struct lattice__sim_node *node)
{
    uint32_t use = (node->jobs ? LATTICE_HEALTH_BUSY : 0) |
                   (node->is_drained ? LATTICE_HEALTH_ATTENDED : 0) |
                   (lattice__node_suffers(node, HARM_DOWN) ? LATTICE_HEALTH_UNREACHABLE : 0);
    char boot_id[24] = "first";
    if (node->boots)
        snprintf(boot_id, sizeof(boot_id), "%" PRIu64, node->boots);
    lattice_health_set_use(sim->incidents->engine, node->is->name, use, boot_id, sim->meter.now_ms);
}

lattice_status lattice__responses_prepare(struct lattice__simulation *sim, lattice_error *error)
{
    static const char *const remedies[] = { "gpu-reset", "reboot" };
    const lattice_trace *trace = sim->trace;
    struct lattice__incidents *incidents = sim->incidents;
    size_t count = trace->inventory.machine.count;
    incidents->names = lattice__arena_calloc(&sim->arena, count, sizeof(*incidents->names));
    if (!incidents->names)
        return lattice__fail_nomem(error);
    TRY(lattice_health_new(&trace->assumptions.health, &incidents->engine, error));
    if (trace->health_policies)
        TRY(lattice_health_load_policies(incidents->engine, trace->health_policies,
                                         strlen(trace->health_policies), "policies", error));
    for (struct lattice__sim_node *node = incidents->nodes; node < incidents->nodes + count;
         node++) {
        lattice_health_node description = {
            .size = sizeof(description),
            .name = node->is->name,
            .rack = node->is->topology_group,
            .remedies = remedies,
            .remedy_count = trace->assumptions.remedy_success > 0 ? ARRAY_LENGTH(remedies) : 0,
            .gpu_type = node->is->gpu_type,
            .gpu_count = node->is->gpu_count,
        };
        TRY(lattice_health_set_node(incidents->engine, &description, error));
        lattice__responses_on_use(sim, node);
    }
    return LATTICE_OK;
}

/* Monitors */

static lattice_status send_event(const struct lattice__simulation *sim,
                                 const struct lattice__incident *incident, lattice_error *error)
{
    static const uint32_t actions[] = {
        [SIGN_FATAL] = LATTICE_ACTION_CONTACT_SUPPORT,
        [SIGN_RESET] = LATTICE_ACTION_COMPONENT_RESET,
        [SIGN_REBOOT] = LATTICE_ACTION_RESTART_BM,
    };
    /* So that the end of one fault does not clear another of the same check. */
    char number[24];
    snprintf(number, sizeof(number), "%" PRIu64, incident->number);
    lattice_health_event event = {
        .size = sizeof(event),
        .node = incident->node->is->name,
        .agent = MONITOR,
        .check = incident->rule->check,
        .message = incident->fault_class,
        .entities = &(lattice_health_pair){ "FAULT", number },
        .entity_count = 1,
        .action = incident->is_open ? actions[incident->rule->sign] : LATTICE_ACTION_NONE,
        .flags = !incident->is_open                   ? LATTICE_HEALTH_HEALTHY
                 : incident->rule->sign >= SIGN_FATAL ? LATTICE_HEALTH_FATAL
                                                      : 0,
    };
    return lattice_health_add_event(sim->incidents->engine, &event, sim->meter.now_ms, error);
}

static lattice_status detect(struct lattice__simulation *sim, void *subject, uint64_t serial,
                             lattice_error *error)
{
    struct lattice__incident *incident = subject;
    (void)serial;
    incident->is_reported = incident->is_open;
    return incident->is_open ? send_event(sim, incident, error) : LATTICE_OK;
}

lattice_status lattice__responses_on_begin(struct lattice__simulation *sim,
                                           struct lattice__incident *incident, lattice_error *error)
{
    if (incident->rule->sign == SIGN_NONE)
        return LATTICE_OK;
    return lattice__alarm_set(sim, sim->meter.now_ms + sim->trace->assumptions.detect_ms, detect,
                              incident, 0, error);
}

/* People */

static bool is_harmful(const struct lattice__sim_node *node)
{
    return lattice__node_suffers(node, HARM_CRASHES) || lattice__node_suffers(node, HARM_DOWN);
}

/* No monitor ends what the engine itself concluded, so a person acknowledges that. */
static lattice_status review(struct lattice__simulation *sim, void *subject, uint64_t serial,
                             lattice_error *error)
{
    const struct lattice__sim_node *node = subject;
    lattice_health *engine = sim->incidents->engine;
    const char *name = node->is->name;
    (void)serial;
    if (is_harmful(node))
        return LATTICE_OK;
    if (!node->open && lattice_health_get_standing(engine, name)->needs_person)
        return lattice_health_act(engine, name, LATTICE_HEALTH_ACKNOWLEDGE, 0, PERSON, NULL,
                                  sim->meter.now_ms, error);
    for (size_t i = lattice_health_get_standing(engine, name)->fault_count; i-- > 0;) {
        const lattice_health_fault *fault = lattice_health_get_fault(engine, name, i);
        if (fault && fault->effect != LATTICE_FAULT_WARNS &&
            strcmp(fault->event->agent, MONITOR) != 0)
            TRY(lattice_health_act(engine, name, LATTICE_HEALTH_ACKNOWLEDGE, fault->id, PERSON,
                                   NULL, sim->meter.now_ms, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__responses_on_end(struct lattice__simulation *sim,
                                         struct lattice__incident *incident, lattice_error *error)
{
    if (incident->is_reported)
        TRY(send_event(sim, incident, error));
    return lattice__alarm_set(sim, sim->meter.now_ms, review, incident->node, 0, error);
}

static lattice_status reset_breaker(struct lattice__simulation *sim, void *subject, uint64_t serial,
                                    lattice_error *error)
{
    (void)serial;
    return lattice_health_reset_breaker(subject, PERSON, sim->meter.now_ms, error);
}

static lattice_status release_job(struct lattice__simulation *sim, void *subject, uint64_t id,
                                  lattice_error *error)
{
    struct lattice__sim_job *job = subject;
    job->avoided = NULL;
    TRY(lattice__sim_update_avoided(sim, job, error));
    return lattice_scheduler_set_held(sim->scheduler, id, false, error);
}

/* Agents */

static bool passes_checks(const struct lattice__sim_node *node)
{
    for (const struct lattice__incident *open = node->open; open; open = open->next) {
        if (open->rule->sign >= SIGN_FATAL || open->rule->harm == HARM_DOWN)
            return false;
    }
    return true;
}

static lattice_status apply_remedy(struct lattice__simulation *sim, struct lattice__sim_node *node,
                                   bool is_reboot, lattice_error *error)
{
    for (struct lattice__incident *open = node->open, *next; open; open = next) {
        next = open->next;
        bool suits =
            open->rule->sign == SIGN_RESET || (open->rule->sign == SIGN_REBOOT && is_reboot);
        if (suits && lattice__incidents_draw(sim, DRAW_REMEDY, open->number) <
                         sim->trace->assumptions.remedy_success)
            TRY(lattice__incident_end(sim, open, error));
    }
    node->boots += is_reboot;
    return lattice__node_publish(sim, node, error);
}

static lattice_status finish_order(struct lattice__simulation *sim, void *subject, uint64_t id,
                                   lattice_error *error)
{
    struct lattice__sim_node *node = subject;
    lattice_health *engine = sim->incidents->engine;
    const lattice_health_order *order = lattice_health_get_order(engine, node->is->name);
    if (!order || order->id != id) {
        /* One that was paused is shown again, and must then be carried out. */
        node->order_id = node->order_id == id ? 0 : node->order_id;
        return LATTICE_OK;
    }
    bool is_check = order->kind == LATTICE_HEALTH_VERIFY;
    if (!is_check)
        TRY(apply_remedy(sim, node, strcmp(order->remedy, "reboot") == 0, error));
    return lattice_health_finish_order(engine, node->is->name, id, !is_check || passes_checks(node),
                                       NULL, sim->meter.now_ms, error);
}

static lattice_status take_order(struct lattice__simulation *sim, struct lattice__sim_node *node,
                                 lattice_error *error)
{
    const lattice_health_order *order =
        lattice_health_get_order(sim->incidents->engine, node->is->name);
    if (!order || order->id == node->order_id)
        return LATTICE_OK;
    node->order_id = order->id;
    return lattice__alarm_set(sim, sim->meter.now_ms + sim->trace->assumptions.remedy_ms,
                              finish_order, node, order->id, error);
}

/* The server */

static bool has_cause_for_hold(const struct lattice__sim_node *node)
{
    for (const struct lattice__incident *open = node->open; open; open = open->next) {
        if (open->is_reported && !open->is_false)
            return true;
    }
    return is_harmful(node);
}

static lattice_status hold(struct lattice__simulation *sim, struct lattice__sim_node *node,
                           const char *reason, lattice_error *error)
{
    struct lattice__incidents *incidents = sim->incidents;
    if (!node->is_held) {
        incidents->holds++;
        incidents->blame_holds += strncmp(reason, BLAME_CHECK, strlen(BLAME_CHECK)) == 0;
        incidents->false_holds += !has_cause_for_hold(node);
    }
    node->is_held = true;
    return lattice__alarm_set(sim, when_noticed_ms(sim), review, node, 0, error);
}

static lattice_status evict(struct lattice__simulation *sim, const struct lattice__sim_node *node,
                            lattice_error *error)
{
    uint64_t timeout_ms = sim->options.checkpoint_timeout_ms;
    for (size_t i = 0; i < sim->running.count; i++) {
        struct lattice__sim_job *job = sim->running.items[i];
        if (job->state != SIM_RUNNING || !lattice__job_runs_on(sim, job, node))
            continue;
        sim->incidents->evictions++;
        lattice__sim_stop(sim, job, LESSER(job->checkpoint_ms, timeout_ms),
                          job->checkpoint_ms > 0 && job->checkpoint_ms <= timeout_ms);
        TRY(lattice_scheduler_set_stopping(sim->scheduler, lattice__sim_id(sim, job), 0, error));
    }
    lattice__heap_arrange(&sim->running);
    return LATTICE_OK;
}

static lattice_status carry_out(struct lattice__simulation *sim,
                                const lattice_health_change *change, lattice_error *error)
{
    struct lattice__sim_node *node =
        &sim->incidents->nodes[lattice__machine_find(&sim->trace->inventory.machine, change->node)];
    uint32_t flags = change->flags;
    if (flags & LATTICE_HEALTH_DO_HOLD)
        TRY(hold(sim, node, change->reason, error));
    if (flags & LATTICE_HEALTH_DO_LIFT)
        node->is_held = false;
    if (flags & LATTICE_HEALTH_DO_EVICT)
        TRY(evict(sim, node, error));
    if (flags & LATTICE_HEALTH_DO_ORDER)
        TRY(take_order(sim, node, error));
    return lattice__node_publish(sim, node, error);
}

lattice_status lattice__responses_step(struct lattice__simulation *sim, lattice_error *error)
{
    lattice_health *engine = sim->incidents->engine;
    TRY(lattice_health_step(engine, sim->meter.now_ms, error));
    for (const lattice_health_change *change; (change = lattice_health_next_change(engine));) {
        if (change->node && change->flags)
            TRY(carry_out(sim, change, error));
    }
    for (const lattice_health_notice *notice; (notice = lattice_health_next_notice(engine));) {
        if (notice->kind != LATTICE_HEALTH_ON_BREAKER || notice->is_resolved)
            continue;
        sim->incidents->breaker_trips++;
        TRY(lattice__alarm_set(sim, when_noticed_ms(sim), reset_breaker, engine, 0, error));
    }
    return LATTICE_OK;
}

static lattice_status avoid(struct lattice__simulation *sim, struct lattice__sim_job *job,
                            const char *name, lattice_error *error)
{
    if (!job->avoided)
        job->avoided = lattice__arena_calloc(&sim->arena, MOST_AVOIDED + 1, sizeof(*job->avoided));
    if (!job->avoided)
        return lattice__fail_nomem(error);
    size_t place = 0;
    while (place < MOST_AVOIDED - 1 && job->avoided[place] && job->avoided[place] != name)
        place++;
    memmove(job->avoided + 1, job->avoided, place * sizeof(*job->avoided));
    job->avoided[0] = name;
    return LATTICE_OK;
}

/* The job keeps off the nodes that are known to have failed it, or else off all of a few. */
static lattice_status avoid_suspects(struct lattice__simulation *sim, struct lattice__sim_job *job,
                                     lattice_error *error)
{
    size_t count = job->entry->job.nodes;
    bool is_explained = false;
    for (size_t i = 0; i < count; i++) {
        const struct lattice__sim_node *node = &sim->incidents->nodes[job->placement[i]];
        if (node->is_held || lattice__node_suffers(node, HARM_DOWN)) {
            is_explained = true;
            TRY(avoid(sim, job, node->is->name, error));
        }
    }
    if (!is_explained && job->has_crashed && count <= MOST_AVOIDED_AT_ONCE) {
        for (size_t i = 0; i < count; i++)
            TRY(avoid(sim, job, sim->incidents->nodes[job->placement[i]].is->name, error));
    }
    return job->avoided ? lattice__sim_update_avoided(sim, job, error) : LATTICE_OK;
}

lattice_status lattice__responses_on_leave(struct lattice__simulation *sim,
                                           struct lattice__sim_job *job, lattice_error *error)
{
    struct lattice__incidents *incidents = sim->incidents;
    const lattice_trace_job *given = &job->entry->job;
    if (job->state == SIM_STOPPING)
        TRY(avoid_suspects(sim, job, error));
    if (job->state == SIM_STOPPING && !job->has_crashed)
        return LATTICE_OK;

    for (size_t i = 0; i < given->nodes; i++)
        incidents->names[i] = incidents->nodes[job->placement[i]].is->name;
    uint64_t id = lattice__sim_id(sim, job);
    lattice_health_attempt attempt = {
        .size = sizeof(attempt),
        .job = id,
        .user = given->user ? given->user : "",
        .nodes = incidents->names,
        .node_count = given->nodes,
        .has_failed = job->has_crashed || lattice__incidents_draw(sim, DRAW_JOB_FAILURE, id) <
                                              sim->trace->assumptions.job_failures,
    };
    const char *reason;
    TRY(lattice_health_add_attempt(incidents->engine, &attempt, sim->meter.now_ms, &reason, error));
    if (!reason || !job->has_crashed)
        return LATTICE_OK;
    incidents->job_holds++;
    TRY(lattice_scheduler_set_held(sim->scheduler, id, true, error));
    return lattice__alarm_set(sim, when_noticed_ms(sim), release_job, job, id, error);
}
