/* Turns the health engine's changes into commands. Each says how a node should stand, and not what
 * to do to it, so that it may be repeated. */
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/control/healing.h"
#include "core/message/health_event.h"

enum {
    MOST_PER_COMMAND = 256,
    FULL_COMMAND_BYTES = 1 << 20,
    MOST_ORDERED_FAULTS = 16,
    MS_PER_COMMAND = 1000, /* For one node, after a burst. */
    COMMAND_BURST = 50,
};

struct batch {
    struct lattice__arena arena;
    PB(HealthUpdate) update;
    PB(HealthChange) *nodes[MOST_PER_COMMAND];
    PB(HealthEntry) *entries[2 * MOST_PER_COMMAND];
};

static ProtobufCBinaryData save_part(const struct lattice__healing *healing,
                                     struct lattice__arena *arena, const char *node)
{
    OWNED(lattice_free) void *bytes = NULL;
    size_t size = 0;
    arena->failed |=
        lattice_health_save_part(healing->engine, node, &bytes, &size, NULL) != LATTICE_OK;
    return (ProtobufCBinaryData){ size, bytes ? lattice__arena_memdup(arena, bytes, size) : NULL };
}

static void add_faults(const struct lattice__healing *healing, struct lattice__arena *arena,
                       const char *node, bool are_for_remedy, PB(HealingOrder) *order)
{
    const lattice_health_fault *fault;
    for (size_t i = 0; order->n_faults < MOST_ORDERED_FAULTS &&
                       (fault = lattice_health_get_fault(healing->engine, node, i));
         i++) {
        if (fault->effect != LATTICE_FAULT_HOLDS ||
            (strcmp(fault->remedy, order->remedy) == 0) != are_for_remedy)
            continue;
        const PB(HealthEvent) *event = lattice__health_event_to_message(arena, fault->event);
        if (event)
            order->faults[order->n_faults++] = lattice__message_copy(arena, event);
    }
}

/* An order keeps its time through pauses and leaders, since its agent knows it by that. */
static bool take_order(const struct lattice__healing *healing, struct lattice__arena *arena,
                       struct lattice__patient *patient)
{
    const lattice_health_order *given = lattice_health_get_order(healing->engine, patient->name);
    if (!given || (patient->order && patient->order->id == given->id))
        return given != NULL;
    PB(HealthEvent) *faults[MOST_ORDERED_FAULTS];
    PB(HealingOrder) order = PB_INIT(HEALING_ORDER);
    order.id = given->id;
    order.time_ms = healing->now_ms;
    order.kind = given->kind == LATTICE_HEALTH_REMEDY ? PB_ENUM(HEALING_KIND, REMEDY)
                                                      : PB_ENUM(HEALING_KIND, VERIFY);
    order.remedy = lattice__arena_strdup(arena, given->remedy);
    order.faults = faults;
    if (arena->failed)
        return false;
    if (*order.remedy) {
        add_faults(healing, arena, patient->name, true, &order);
        add_faults(healing, arena, patient->name, false, &order);
    }
    lattice__message_free(patient->order);
    lattice__message_free(MOVE(patient->progress));
    patient->order = arena->failed ? NULL : lattice__message_clone(&order);
    arena->failed |= !patient->order;
    patient->has_tried_remedy = true;
    return patient->order != NULL;
}

const PB(HealingOrder) *lattice__node_order(const struct lattice__node *node)
{
    /* A start or an operator's hold can be committed just ahead of the order. */
    bool stands = node->health && node->health->order_stands && !lattice__node_is_busy(node) &&
                  !lattice__node_hold_of(node, LATTICE__OPERATOR_HOLD);
    return stands ? node->health->order : NULL;
}

bool lattice__order_reboots(const PB(HealingOrder) *order)
{
    return strcmp(order->remedy, "reboot") == 0;
}

/* A job can fill a disk itself, and must not get its hours back by that. */
static bool breaks_jobs(const lattice_health_event *event)
{
    return (event->flags & LATTICE_HEALTH_FATAL) &&
           strcmp(event->agent, "csp-health-monitor") != 0 &&
           strcmp(event->agent, "disk-health-monitor") != 0;
}

/* Which of the jobs that fail on the node count as failed by it. */
static void describe_harm(const struct lattice__healing *healing, struct lattice__arena *arena,
                          const struct lattice__patient *patient, size_t fault_count,
                          PB(StoredHealth) *health)
{
    const char *node = patient->name;
    health->harmless = true;
    health->faulty_gpus = lattice__arena_calloc(arena, fault_count, sizeof(char *));
    bool is_whole_node = false;
    for (size_t i = 0; health->faulty_gpus && i < fault_count; i++) {
        const lattice_health_fault *fault = lattice_health_get_fault(healing->engine, node, i);
        const lattice_health_event *event = fault->event;
        if (fault->effect != LATTICE_FAULT_HOLDS || !breaks_jobs(event))
            continue;
        uint64_t time_ms = event->time_ms ? event->time_ms : fault->first_ms;
        health->fault_time_ms = health->harmless ? time_ms : LESSER(time_ms, health->fault_time_ms);
        health->harmless = false;
        size_t named = 0;
        for (size_t j = 0; j < event->entity_count; j++)
            named += strcmp(event->entities[j].key, "GPU_UUID") == 0;
        const char *uuid =
            lattice__health_pair_find(event->entities, event->entity_count, "GPU_UUID");
        if (named == 1 && lattice__state_card(healing->state, uuid))
            health->faulty_gpus[health->n_faulty_gpus++] = lattice__arena_strdup(arena, uuid);
        else
            is_whole_node = true;
    }
    if (is_whole_node)
        health->n_faulty_gpus = 0;
    /* It is compared with the ends of jobs, which go by the node's clock unless that is ahead. */
    if (patient->clock_lag_ms > 0 && health->fault_time_ms > (uint64_t)patient->clock_lag_ms)
        health->fault_time_ms -= (uint64_t)patient->clock_lag_ms;
}

static PB(HealthSummary) *summarize(const struct lattice__healing *healing,
                                    struct lattice__arena *arena, const char *node,
                                    const lattice_health_standing *standing)
{
    if (standing->stage == LATTICE_HEALTH_IN_SERVICE && !standing->fault_count)
        return NULL;
    PB(HealthSummary) summary = PB_INIT(HEALTH_SUMMARY);
    summary.stage = (char *)lattice_health_stage_name(standing->stage);
    summary.message = lattice__faults_in_brief(healing->engine, arena, node);
    summary.faults = (uint32_t)standing->fault_count;
    summary.since_ms = standing->since_ms;
    return lattice__arena_memdup(arena, &summary, sizeof(summary));
}

static void add_remedies(struct lattice__arena *arena, const PB(HealingOffer) *offer,
                         PB(StoredHealth) *health)
{
    health->remedies = lattice__arena_calloc(arena, offer->n_remedies, sizeof(char *));
    for (size_t i = 0; health->remedies && i < offer->n_remedies; i++)
        health->remedies[health->n_remedies++] = offer->remedies[i]->name;
}

static PB(HealthChange) *record_patient(struct lattice__healing *healing,
                                        struct lattice__arena *arena,
                                        struct lattice__patient *patient)
{
    lattice__list_remove(&patient->urgent_link);
    lattice__list_remove(&patient->unsaved_link);
    lattice_health_standing standing = *lattice_health_get_standing(healing->engine, patient->name);
    PB(HealthChange) change = PB_INIT(HEALTH_CHANGE);
    change.node = patient->name;
    change.reason = lattice__arena_strdup(arena, standing.reason);
    bool was_held = patient->is_held;
    patient->is_held = standing.stage != LATTICE_HEALTH_IN_SERVICE;
    patient->has_tried_remedy &= patient->is_held;
    patient->was_proposed = true;
    change.hold = !patient->is_held      ? PB_ENUM(HEALTH_HOLD, LIFT)
                  : standing.is_evicting ? PB_ENUM(HEALTH_HOLD, EVICT)
                                         : PB_ENUM(HEALTH_HOLD, DRAIN);
    if (patient->is_held != was_held)
        healing->on_withheld(patient->name, healing->proposer.userdata);

    PB(StoredHealth) health = PB_INIT(STORED_HEALTH);
    health.engine = save_part(healing, arena, patient->name);
    health.series = patient->series;
    health.sequence = patient->sequence;
    health.summary = summarize(healing, arena, patient->name, &standing);
    health.order_stands = take_order(healing, arena, patient);
    health.order = patient->order;
    if ((health.order_stands && lattice__order_reboots(patient->order)) ||
        standing.stage == LATTICE_HEALTH_BOOTING)
        health.shown_state = PB_ENUM(NODE_STATE, BOOTING);
    else if (standing.stage == LATTICE_HEALTH_WAITING && standing.needs_person &&
             patient->has_tried_remedy)
        health.shown_state = PB_ENUM(NODE_STATE, FAILED);
    if (patient->is_held)
        describe_harm(healing, arena, patient, standing.fault_count, &health);
    if (patient->offer)
        add_remedies(arena, patient->offer, &health);
    change.health = lattice__arena_memdup(arena, &health, sizeof(health));
    return lattice__arena_memdup(arena, &change, sizeof(change));
}

/* A node that floods or flaps has the rest saved lazily, which can only keep it held for longer. */
static bool is_urgent(struct lattice__patient *patient, uint32_t flags, uint64_t now_ms)
{
    if (patient->hurried_until_ms < now_ms + (uint64_t)COMMAND_BURST * MS_PER_COMMAND) {
        patient->hurried_until_ms = GREATER(patient->hurried_until_ms, now_ms) + MS_PER_COMMAND;
        return true;
    }
    return (flags & LATTICE_HEALTH_DO_EVICT) ||
           ((flags & LATTICE_HEALTH_DO_HOLD) && !patient->is_held);
}

static void take_changes(struct lattice__healing *healing)
{
    for (const lattice_health_change *change;
         (change = lattice_health_next_change(healing->engine));) {
        struct lattice__patient *patient =
            change->node ? lattice__patient_find(healing, change->node) : NULL;
        healing->is_fleet_unsaved |= !change->node;
        if (patient && is_urgent(patient, change->flags, healing->now_ms))
            lattice__list_append(&healing->urgent, &patient->urgent_link);
        else if (patient)
            lattice__healing_note_change(healing, patient);
    }
}

static struct lattice__patient *next_to_save(const struct lattice__healing *healing)
{
    struct lattice__patient *patient =
        LIST_FIRST(&healing->urgent, struct lattice__patient, urgent_link);
    if (patient)
        return patient;
    patient = LIST_FIRST(&healing->unsaved, struct lattice__patient, unsaved_link);
    /* The first test is for a clock that was set back. */
    return patient && (healing->now_ms < patient->unsaved_since_ms ||
                       healing->now_ms - patient->unsaved_since_ms >= LATTICE__LAZY_SAVE_MS)
               ? patient
               : NULL;
}

static bool is_full(const struct batch *batch, size_t count, size_t bytes)
{
    return count == MOST_PER_COMMAND || batch->arena.used_bytes >= bytes || batch->arena.failed;
}

static void add_patient(struct lattice__healing *healing, struct batch *batch,
                        struct lattice__patient *patient)
{
    PB(HealthUpdate) *update = &batch->update;
    batch->nodes[update->n_nodes++] = record_patient(healing, &batch->arena, patient);
    PB(HealthEntry) *entry = lattice__entry_of_unrecorded(healing, &batch->arena, patient);
    if (entry)
        batch->entries[update->n_entries++] = entry;
}

/* An entry goes into the same command as its node's part, so that neither is kept alone. Returns
 * whether there may be more. */
static bool fill(struct lattice__healing *healing, struct batch *batch)
{
    PB(HealthUpdate) *update = &batch->update;
    struct lattice__list named = { 0 };
    const lattice_health_notice *notice = NULL;
    while (!is_full(batch, update->n_entries, FULL_COMMAND_BYTES) &&
           (notice = lattice_health_next_notice(healing->engine))) {
        PB(HealthEntry) *entry = lattice__entry_of_notice(healing, &batch->arena, notice);
        struct lattice__patient *patient = lattice__patient_find(healing, notice->node);
        if (entry)
            batch->entries[update->n_entries++] = entry;
        if (entry && patient)
            lattice__list_append(&named, &patient->urgent_link);
    }
    LIST_FOR_EACH (patient, &named, struct lattice__patient, urgent_link) {
        if (is_full(batch, update->n_nodes, 2 * FULL_COMMAND_BYTES))
            lattice__list_append(&healing->urgent, &patient->urgent_link);
        else
            add_patient(healing, batch, patient);
    }
    for (struct lattice__patient *patient;
         !is_full(batch, update->n_nodes, FULL_COMMAND_BYTES) && (patient = next_to_save(healing));)
        add_patient(healing, batch, patient);
    if (healing->is_fleet_unsaved)
        update->fleet = save_part(healing, &batch->arena, NULL);
    healing->is_fleet_unsaved = false;
    return notice || next_to_save(healing);
}

static lattice_status propose_some(struct lattice__healing *healing, bool *has_more,
                                   lattice_error *error)
{
    struct batch batch;
    batch.arena = (struct lattice__arena){ 0 };
    batch.update = (PB(HealthUpdate))PB_INIT(HEALTH_UPDATE);
    PB(HealthUpdate) *update = &batch.update;
    update->nodes = batch.nodes;
    update->entries = batch.entries;
    update->jobs = healing->suspects;
    update->n_jobs = healing->suspect_count;
    *has_more = fill(healing, &batch);

    lattice_status status = batch.arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
    if (status == LATTICE_OK &&
        (update->n_nodes || update->n_entries || update->n_jobs || update->fleet.len))
        status = healing->proposer.propose(&PB_COMMAND(UPDATE_HEALTH, .update_health = update),
                                           healing->proposer.userdata, error);
    while (healing->suspect_count)
        lattice__message_free(healing->suspects[--healing->suspect_count]);
    lattice__arena_clear(&batch.arena);
    return status;
}

lattice_status lattice__healing_propose(struct lattice__healing *healing, lattice_error *error)
{
    take_changes(healing);
    for (bool has_more = true; has_more;)
        TRY(propose_some(healing, &has_more, error));
    return LATTICE_OK;
}
