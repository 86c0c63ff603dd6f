#include "core/control/healing.h"

#include <string.h>

#include "base/error.h"
#include "base/memory.h"

enum {
    LONGEST_REMEDY_BYTES = 64 /* As the engine has it. */
};

lattice_health_options lattice__health_options(const lattice_state *state)
{
    const struct lattice__health_config *config = &state->records->config.health;
    return (lattice_health_options){
        .size = sizeof(lattice_health_options),
        .drain_grace_ms = GREATER(config->drain_grace_ms, 1), /* To the engine, 0 is the default. */
        .remedy_timeout_ms = config->remedy_timeout_ms,
        .boot_timeout_ms = config->boot_timeout_ms,
        .verify_timeout_ms = config->verify_timeout_ms,
        .relapse_ms = GREATER(config->relapse_ms, 1),
        .most_repairs = config->most_repairs,
        .repair_window_ms = config->repair_window_ms,
        .repairs_at_once = config->repairs_at_once,
        .warning_life_ms = config->warning_life_ms,
        .breaker_percent = config->breaker_percent,
        .breaker_window_ms = config->breaker_window_ms,
        .breaker_most_held = config->breaker_most_held,
        .blame_jobs = config->blame_jobs,
        .blame_users = config->blame_users,
        .blame_odds = config->blame_odds,
        .blame_nodes = config->blame_nodes,
        .blame_window_ms = config->blame_window_ms,
        .flags = (config->is_dry_run ? LATTICE_HEALTH_DRY_RUN : 0) |
                 (config->analyzes ? 0 : LATTICE_HEALTH_NO_ANALYZER) |
                 (config->blames ? 0 : LATTICE_HEALTH_NO_BLAME),
    };
}

/* What is replicated would stop every leader in turn, and leave none through which to change it. */
static lattice_status tolerate(const struct lattice__healing *healing, const char *what,
                               lattice_status status, const lattice_error *cause,
                               lattice_error *error)
{
    if (status == LATTICE_ERR_NOMEM)
        return lattice__fail_nomem(error);
    if (status != LATTICE_OK)
        lattice__log(healing->log, LATTICE_LOG_ERROR, "the health %s are not in force: %s", what,
                     cause->message);
    return LATTICE_OK;
}

static lattice_status take_options(struct lattice__healing *healing, lattice_error *error)
{
    lattice_health_options options = lattice__health_options(healing->state);
    lattice_error cause;
    return tolerate(healing, "settings",
                    lattice_health_set_options(healing->engine, &options, &cause), &cause, error);
}

static lattice_status take_policies(struct lattice__healing *healing, lattice_error *error)
{
    const PB(StoredHealthPolicy) *file = healing->state->records->health.policy;
    lattice_error cause;
    if (!file)
        return LATTICE_OK;
    return tolerate(healing, "policies",
                    lattice_health_load_policies(healing->engine, file->text, strlen(file->text),
                                                 file->file_name, &cause),
                    &cause, error);
}

static const char *const *site_remedies(const struct lattice__healing *healing, const char *node)
{
    return healing->site.remedies ? healing->site.remedies(node, healing->site.userdata) : NULL;
}

bool lattice__site_carries_out(const struct lattice__healing *healing, const char *node,
                               const char *remedy)
{
    for (const char *const *each = site_remedies(healing, node); each && *each; each++) {
        if (strcmp(*each, remedy) == 0)
            return true;
    }
    return false;
}

size_t lattice__patient_remedies(const struct lattice__healing *healing,
                                 const struct lattice__patient *patient,
                                 const char *names[static LATTICE__MOST_NODE_REMEDIES])
{
    size_t count = 0;
    for (const char *const *each = site_remedies(healing, patient->name);
         each && *each && count < LATTICE__MOST_NODE_REMEDIES; each++)
        names[count++] = *each;
    for (size_t i = 0;
         patient->offer && i < patient->offer->n_remedies && count < LATTICE__MOST_NODE_REMEDIES;
         i++) {
        if (!lattice__site_carries_out(healing, patient->name, patient->offer->remedies[i]->name))
            names[count++] = patient->offer->remedies[i]->name;
    }
    return count;
}

/* A feature cannot hold '=', so "health.manual" stands for the label health=manual. */
static lattice_health_pair label_of(struct lattice__arena *arena, const char *feature)
{
    const char *dot = strrchr(feature, '.');
    if (!dot)
        return (lattice_health_pair){ feature, "true" };
    return (lattice_health_pair){ lattice__arena_memdup(arena, feature, (size_t)(dot - feature)),
                                  dot + 1 };
}

lattice_status lattice__patient_describe(const struct lattice__healing *healing,
                                         const struct lattice__patient *patient,
                                         lattice_health *engine, lattice_error *error)
{
    PB(NodeAttributes) attributes = lattice__node_attributes(patient->node);
    const lattice_health_pair known[] = {
        { "gpu_type", attributes.gpu_type },
        { "vcluster", patient->node->home ? patient->node->home->name : "" },
    };
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    lattice_health_pair *labels =
        lattice__arena_calloc(&arena, ARRAY_LENGTH(known) + attributes.n_features, sizeof(*labels));
    size_t count = 0;
    for (size_t i = 0; labels && i < ARRAY_LENGTH(known); i++) {
        if (*known[i].value)
            labels[count++] = known[i];
    }
    for (size_t i = 0; labels && i < attributes.n_features; i++)
        labels[count++] = label_of(&arena, attributes.features[i]);
    if (arena.failed)
        return lattice__fail_nomem(error);

    const char *remedies[LATTICE__MOST_NODE_REMEDIES];
    lattice_health_node node = {
        .size = sizeof(node),
        .name = patient->name,
        .rack = attributes.group,
        .gpu_type = attributes.gpu_type,
        .gpu_count = attributes.gpu_count,
        .features = (const char *const *)attributes.features,
        .feature_count = attributes.n_features,
        .labels = labels,
        .label_count = count,
        .remedies = remedies,
        .remedy_count = lattice__patient_remedies(healing, patient, remedies),
    };
    return lattice_health_set_node(engine, &node, error);
}

/* Keeps only the names, and only those that can be shown and stored. */
static PB(HealingOffer) *clone_offer(char *const *names, size_t count)
{
    PB(RemedyOffer) remedies[LATTICE__MOST_NODE_REMEDIES], *list[LATTICE__MOST_NODE_REMEDIES];
    PB(HealingOffer) offer = PB_INIT(HEALING_OFFER);
    offer.remedies = list;
    for (size_t i = 0; i < count && offer.n_remedies < ARRAY_LENGTH(list); i++) {
        if (strlen(names[i]) > LONGEST_REMEDY_BYTES ||
            lattice__name_check("remedy", names[i], NULL) != LATTICE_OK)
            continue;
        PB(RemedyOffer) *remedy = list[offer.n_remedies] = &remedies[offer.n_remedies];
        *remedy = (PB(RemedyOffer))PB_INIT(REMEDY_OFFER);
        remedy->name = names[i];
        offer.n_remedies++;
    }
    return lattice__message_clone(&offer);
}

static lattice_status recall(struct lattice__healing *healing, struct lattice__patient *patient,
                             const PB(StoredHealth) *stored, lattice_error *error)
{
    patient->series = stored->series;
    patient->sequence = stored->sequence;
    patient->is_held = lattice__node_hold_of(patient->node, LATTICE__HEALTH_HOLD) != NULL;
    patient->has_tried_remedy = patient->is_held && (stored->shown_state || stored->order_stands);
    if ((stored->n_remedies &&
         !(patient->offer = clone_offer(stored->remedies, stored->n_remedies))) ||
        (stored->order && !(patient->order = lattice__message_clone(stored->order))))
        return lattice__fail_nomem(error);
    TRY(lattice__patient_describe(healing, patient, healing->engine, error));
    if (!stored->engine.len)
        return LATTICE_OK;
    return lattice_health_restore_part(healing->engine, patient->name, stored->engine.data,
                                       stored->engine.len, error);
}

static void note_use(struct lattice__healing *healing, const struct lattice__patient *patient)
{
    const struct lattice__node *node = patient->node;
    const struct lattice__healing_site *site = &healing->site;
    uint32_t use = 0;
    if (lattice__node_is_busy(node) || (site->is_busy && site->is_busy(node->name, site->userdata)))
        use |= LATTICE_HEALTH_BUSY;
    if (!lattice__liveness_is_connected(healing->liveness, node->name))
        use |= LATTICE_HEALTH_UNREACHABLE;
    if (lattice__node_hold_of(node, LATTICE__OPERATOR_HOLD))
        use |= LATTICE_HEALTH_ATTENDED;
    /* The part before the slash names the spool, whose loss is no reboot. */
    const char *incarnation = node->registration->incarnation, *slash = strchr(incarnation, '/');
    lattice_health_set_use(healing->engine, node->name, use, slash ? slash + 1 : incarnation,
                           healing->now_ms);
}

void lattice__healing_note_use(struct lattice__healing *healing, const char *node, uint64_t now_ms)
{
    const struct lattice__patient *patient = lattice__patient_find(healing, node);
    healing->now_ms = now_ms;
    if (patient)
        note_use(healing, patient);
}

/* A grant that is not committed yet has no held card, so it is released only on a change. */
static void note_cards(struct lattice__healing *healing, struct lattice__patient *patient)
{
    bool had_held_gpu = patient->has_held_gpu;
    const struct lattice__card *card;
    patient->has_held_gpu = false;
    for (uint32_t i = 0; (card = lattice__node_card(healing->state, patient->node, i)); i++)
        patient->has_held_gpu |= lattice__card_is_held(card);
    if (had_held_gpu && !patient->has_held_gpu)
        lattice_health_release_hold(healing->engine, patient->name, LATTICE_HEALTH_OWNER_TRUST);
}

static lattice_status admit(struct lattice__healing *healing, const struct lattice__node *node,
                            lattice_error *error)
{
    struct lattice__patient *patient = lattice__patient_find(healing, node->name);
    if (patient) {
        TRY(lattice__patient_describe(healing, patient, healing->engine, error));
    } else {
        size_t name_size = strlen(node->name) + 1;
        if (!lattice__map_reserve(&healing->patients, 1) ||
            !(patient = lattice__calloc(1, sizeof(*patient) + name_size)))
            return lattice__fail_nomem(error);
        memcpy(patient->name, node->name, name_size);
        patient->node = node;
        patient->has_held_gpu = true; /* The last leader's grant may never have been used. */
        lattice__map_put_name(&healing->patients, patient->name, patient);
        TRY(recall(healing, patient,
                   node->health ? node->health : &(PB(StoredHealth))PB_INIT(STORED_HEALTH), error));
    }
    note_cards(healing, patient);
    note_use(healing, patient);
    return LATTICE_OK;
}

static lattice_status admit_all(struct lattice__healing *healing, lattice_error *error)
{
    LIST_FOR_EACH (node, &healing->state->records->nodes, struct lattice__node, link)
        TRY(admit(healing, node, error));
    return LATTICE_OK;
}

lattice_status lattice__healing_open(struct lattice__healing *healing, lattice_error *error)
{
    ProtobufCBinaryData fleet = healing->state->records->health.fleet;
    TRY(lattice_health_new(NULL, &healing->engine, error));
    TRY(take_options(healing, error));
    TRY(take_policies(healing, error));
    TRY(admit_all(healing, error));
    return fleet.len
               ? lattice_health_restore_part(healing->engine, NULL, fleet.data, fleet.len, error)
               : LATTICE_OK;
}

static void patient_free(struct lattice__patient *patient)
{
    lattice__list_remove(&patient->urgent_link);
    lattice__list_remove(&patient->unsaved_link);
    lattice__message_free(patient->offer);
    lattice__message_free(patient->order);
    lattice__message_free(patient->progress);
    lattice__message_free(patient->monitors);
    lattice__patient_forget_keys(patient);
    lattice_free(patient);
}

void lattice__healing_close(struct lattice__healing *healing)
{
    struct lattice__patient *patient;
    for (size_t cursor = 0; (patient = lattice__map_next(&healing->patients, &cursor));)
        patient_free(patient);
    lattice__map_clear(&healing->patients);
    for (size_t i = 0; i < healing->suspect_count; i++)
        lattice__message_free(healing->suspects[i]);
    lattice_free(healing->suspects);
    lattice_health_free(healing->engine);
    *healing = (struct lattice__healing){ 0 };
}

void lattice__patient_set_owing(struct lattice__healing *healing, struct lattice__patient *patient,
                                bool owes_events)
{
    if (patient->owes_events == owes_events)
        return;
    patient->owes_events = owes_events;
    healing->on_withheld(patient->name, healing->proposer.userdata);
}

lattice_status lattice__healing_on_offer(struct lattice__healing *healing, const char *node,
                                         const PB(HealingOffer) *offer, lattice_error *error)
{
    struct lattice__patient *patient = lattice__patient_find(healing, node);
    char *names[LATTICE__MOST_NODE_REMEDIES];
    size_t count = offer ? LESSER(offer->n_remedies, ARRAY_LENGTH(names)) : 0;
    if (patient)
        lattice__patient_set_owing(healing, patient, offer && offer->has_fatal_event);
    if (!patient || (!count && !patient->offer))
        return LATTICE_OK;
    for (size_t i = 0; i < count; i++)
        names[i] = offer->remedies[i]->name;
    OWNED(lattice__message_free) PB(HealingOffer) *known = clone_offer(names, count);
    if (!known)
        return lattice__fail_nomem(error);
    if (patient->offer && lattice__message_equal(known, patient->offer))
        return LATTICE_OK;
    lattice__message_free(patient->offer);
    patient->offer = MOVE(known);
    /* A node that is well is stored with its first fault, so thousands can join at no cost. */
    if (patient->node->health)
        lattice__healing_note_change(healing, patient);
    return lattice__patient_describe(healing, patient, healing->engine, error);
}

static lattice_status on_job_event(struct lattice__healing *healing, const lattice_event *event,
                                   lattice_error *error)
{
    bool has_ended =
        event->kind == LATTICE_EVENT_JOB_ENDED || event->kind == LATTICE_EVENT_JOB_REQUEUED;
    if (!has_ended && event->kind != LATTICE_EVENT_JOB_STARTED)
        return LATTICE_OK;
    const struct lattice__allocation *job =
        lattice__state_allocation(healing->state, event->job_id);
    for (size_t i = 0; i < job->node_count; i++)
        lattice__healing_note_use(healing, job->nodes[i], healing->now_ms);
    return has_ended ? lattice__healing_on_attempt(healing, job, error) : LATTICE_OK;
}

static lattice_status on_node_event(struct lattice__healing *healing, lattice_event_kind kind,
                                    struct lattice__patient *patient, lattice_error *error)
{
    if (kind == LATTICE_EVENT_NODE_REMOVED) {
        lattice__map_remove_name(&healing->patients, patient->name);
        lattice_status status =
            lattice_health_remove_node(healing->engine, patient->name, healing->now_ms, error);
        patient_free(patient);
        return status;
    }
    /* What was proposed before a node was removed can be committed after it has come back. */
    if (kind == LATTICE_EVENT_HEALTH_CHANGED && !patient->was_proposed)
        lattice__list_append(&healing->urgent, &patient->urgent_link);
    note_cards(healing, patient);
    note_use(healing, patient);
    return LATTICE_OK;
}

lattice_status lattice__healing_on_event(struct lattice__healing *healing,
                                         const lattice_event *event, uint64_t now_ms,
                                         lattice_error *error)
{
    const lattice_state *state = healing->state;
    struct lattice__patient *patient;
    healing->now_ms = now_ms;
    if (event->job_id)
        return on_job_event(healing, event, error);
    switch (event->kind) {
    case LATTICE_EVENT_NODE_DESCRIBED:
        return admit(healing, lattice__state_node(state, event->name), error);
    case LATTICE_EVENT_NODE_CHANGED:
    case LATTICE_EVENT_NODE_REMOVED:
    case LATTICE_EVENT_HEALTH_CHANGED:
        patient = lattice__patient_find(healing, lattice__text_field(event->name));
        return patient ? on_node_event(healing, event->kind, patient, error) : LATTICE_OK;
    case LATTICE_EVENT_GPU_CHANGED:
        patient = lattice__patient_find(healing, lattice__state_card(state, event->name)->node);
        return patient ? on_node_event(healing, event->kind, patient, error) : LATTICE_OK;
    case LATTICE_EVENT_TOPOLOGY_CHANGED:
    case LATTICE_EVENT_VCLUSTER_CHANGED:
        return admit_all(healing, error);
    case LATTICE_EVENT_CONFIG_CHANGED:
        return take_options(healing, error);
    case LATTICE_EVENT_HEALTH_POLICY_CHANGED:
        return take_policies(healing, error);
    default:
        return LATTICE_OK;
    }
}

void lattice__healing_hurry(struct lattice__healing *healing, const char *node)
{
    struct lattice__patient *patient = lattice__patient_find(healing, node);
    if (patient)
        lattice__list_append(&healing->urgent, &patient->urgent_link);
}

void lattice__healing_note_change(struct lattice__healing *healing,
                                  struct lattice__patient *patient)
{
    if (lattice__list_is_linked(&patient->unsaved_link))
        return;
    patient->unsaved_since_ms = healing->now_ms;
    lattice__list_append(&healing->unsaved, &patient->unsaved_link);
}

lattice_status lattice__healing_step(struct lattice__healing *healing, uint64_t now_ms,
                                     lattice_error *error)
{
    healing->now_ms = now_ms;
    TRY(lattice_health_step(healing->engine, now_ms, error));
    return lattice__healing_propose(healing, error);
}

uint64_t lattice__healing_get_deadline_ms(const struct lattice__healing *healing)
{
    const struct lattice__patient *oldest =
        LIST_FIRST(&healing->unsaved, struct lattice__patient, unsaved_link);
    uint64_t save_ms =
        oldest ? oldest->unsaved_since_ms + LATTICE__LAZY_SAVE_MS : LATTICE__NO_DEADLINE;
    uint64_t engine_ms = lattice_health_get_deadline_ms(healing->engine);
    return LESSER(save_ms, engine_ms);
}

bool lattice__healing_withholds(const struct lattice__healing *healing, const char *node)
{
    const struct lattice__patient *patient = lattice__patient_find(healing, node);
    return patient && (patient->is_held || patient->owes_events);
}

const char *lattice__healing_ask_breaker(struct lattice__healing *healing, const char *node,
                                         lattice_health_owner owner, uint64_t now_ms)
{
    bool is_granted = true;
    healing->now_ms = now_ms;
    if (lattice_health_request_hold(healing->engine, node, owner, now_ms, &is_granted, NULL) ==
        LATTICE_ERR_NOMEM)
        return "the leader ran out of memory";
    return is_granted ? NULL : "the circuit breaker has tripped";
}
