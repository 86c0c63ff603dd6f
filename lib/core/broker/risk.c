/* How often nodes fail. Each cohort's rate is its own record, drawn towards the fleet's. */
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "core/broker/model.h"

#define HALF_LIFE_HOURS (90 * 24.0)
/* An expectation weighs as much as this many faults. */
#define PRIOR_FAULTS 2.0
/* What is expected of a suspect node, as a multiple of the fleet's rate. */
#define SUSPECT_FACTOR 20.0
/* Faults so close together are one incident, which ends a job once. */
#define INCIDENT_MS 60000
#define MOST_PARTS 64

static uint64_t cohort_end_ms(size_t cohort)
{
    static const uint64_t hours[AGE_COHORTS - 1] = { 6, 24, 168, 720 };
    return cohort < ARRAY_LENGTH(hours) ? hours[cohort] * (uint64_t)HOUR_MS : UINT64_MAX;
}

static size_t lull_at(const lattice_broker *broker, uint64_t now_ms)
{
    static const double hours[LULL_COUNT - 1] = { 1, 4, 12, 24 };
    size_t lull = 0;
    while (lull < LULL_COUNT - 1 &&
           (!broker->last_fault_ms ||
            (double)now_ms >= (double)broker->last_fault_ms + hours[lull] * HOUR_MS))
        lull++;
    return lull;
}

static size_t cohort_of(const struct watched_node *node)
{
    if (node->condition == LATTICE_BROKER_SUSPECT)
        return SUSPECT_COHORT;
    if (!node->has_failed)
        return SPOTLESS_COHORT;
    size_t cohort = 0;
    while (cohort < AGE_COHORTS - 1 && node->served_ms >= cohort_end_ms(cohort))
        cohort++;
    return cohort;
}

static void count_time(lattice_broker *broker, struct watched_node *node, uint64_t now_ms)
{
    if (node->condition == LATTICE_BROKER_OUT)
        node->counted_ms = GREATER(node->counted_ms, now_ms);
    while (node->counted_ms < now_ms) {
        size_t cohort = cohort_of(node);
        uint64_t span_ms = now_ms - node->counted_ms;
        if (cohort < AGE_COHORTS - 1)
            span_ms = LESSER(span_ms, cohort_end_ms(cohort) - node->served_ms);
        broker->records[cohort].exposure += (double)span_ms / HOUR_MS;
        broker->lulls[lull_at(broker, node->counted_ms + span_ms / 2)].exposure +=
            broker->rates[cohort] * (double)span_ms / HOUR_MS;
        node->served_ms += span_ms;
        node->counted_ms += span_ms;
    }
}

/* The mean of a Gamma posterior. */
static double rate_of(struct record record, double expected)
{
    return (PRIOR_FAULTS + record.faults) / (PRIOR_FAULTS / expected + record.exposure);
}

void lattice__broker_update_rates(lattice_broker *broker)
{
    struct record fleet = { 0 };
    for (size_t i = 0; i < COHORT_COUNT; i++) {
        fleet.faults += broker->records[i].faults;
        fleet.exposure += broker->records[i].exposure;
    }
    double usual = rate_of(fleet, HOUR_MS / (double)broker->options.node_mtbf_ms);
    for (size_t i = 0; i < COHORT_COUNT; i++)
        broker->rates[i] =
            rate_of(broker->records[i], i == SUSPECT_COHORT ? SUSPECT_FACTOR * usual : usual);
    broker->lull_factor = rate_of(broker->lulls[lull_at(broker, broker->stepped_ms)], 1);
}

static void fade(struct record *records, size_t count, double kept)
{
    for (size_t i = 0; i < count; i++)
        records[i] = (struct record){ records[i].faults * kept, records[i].exposure * kept };
}

static void advance(lattice_broker *broker, uint64_t now_ms)
{
    LIST_FOR_EACH (node, &broker->nodes, struct watched_node, link)
        count_time(broker, node, now_ms);
    if (broker->stepped_ms && now_ms > broker->stepped_ms) {
        double kept = exp2(-(double)(now_ms - broker->stepped_ms) / HOUR_MS / HALF_LIFE_HOURS);
        fade(broker->records, COHORT_COUNT, kept);
        fade(broker->lulls, LULL_COUNT, kept);
    }
    broker->stepped_ms = GREATER(broker->stepped_ms, now_ms);
    lattice__broker_update_rates(broker);
}

/* A lull is judged against the rates that held meanwhile, so a long gap is crossed in parts. */
void lattice_broker_step(lattice_broker *broker, uint64_t now_ms)
{
    const struct watched_node *first = LIST_FIRST(&broker->nodes, struct watched_node, link);
    uint64_t from_ms = broker->stepped_ms || !first ? broker->stepped_ms : first->counted_ms;
    uint64_t gap_ms = first && now_ms > from_ms ? now_ms - from_ms : 0;
    uint64_t parts = LESSER(gap_ms / (uint64_t)HOUR_MS, MOST_PARTS);
    for (uint64_t i = 1; i < parts; i++)
        advance(broker, from_ms + gap_ms / parts * i);
    advance(broker, now_ms);
}

static struct watched_node *find(const lattice_broker *broker, const char *name)
{
    return name ? lattice__map_get_name(&broker->nodes_by_name, name) : NULL;
}

static struct watched_node *add(lattice_broker *broker, const char *name, uint64_t now_ms)
{
    size_t size = strlen(name) + 1;
    OWNED(lattice_free) struct watched_node *node = lattice__calloc(1, sizeof(*node) + size);
    if (!node)
        return NULL;
    memcpy(node->name, name, size);
    node->counted_ms = now_ms;
    if (!lattice__map_put_name(&broker->nodes_by_name, node->name, node))
        return NULL;
    lattice__list_append(&broker->nodes, &node->link);
    return MOVE(node);
}

lattice_status lattice_broker_set_node(lattice_broker *broker, const char *name,
                                       lattice_broker_condition condition, uint64_t now_ms,
                                       lattice_error *error)
{
    if (!name || !*name)
        return lattice__fail(error, LATTICE_ERR_INVALID, "", "a node needs a name");
    if (condition < LATTICE_BROKER_SOUND || condition > LATTICE_BROKER_OUT)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Say if it is sound, suspect or out.",
                             "there is no condition %d", (int)condition);
    struct watched_node *node = find(broker, name);
    if (!node && !(node = add(broker, name, now_ms)))
        return lattice__fail_nomem(error);
    count_time(broker, node, now_ms);
    node->condition = condition;
    return LATTICE_OK;
}

void lattice_broker_remove_node(lattice_broker *broker, const char *name)
{
    struct watched_node *node = find(broker, name);
    if (!node)
        return;
    lattice__map_remove_name(&broker->nodes_by_name, name);
    lattice__list_remove(&node->link);
    lattice_free(node);
}

const char *lattice_broker_get_next_node(const lattice_broker *broker, const char *name)
{
    const struct watched_node *node = find(broker, name);
    const struct lattice__list *next = node ? node->link.next : name ? NULL : broker->nodes.next;
    return next && next != &broker->nodes ? CONTAINER_OF(next, struct watched_node, link)->name
                                          : NULL;
}

lattice_status lattice_broker_note_fault(lattice_broker *broker, const char *name, uint64_t now_ms,
                                         lattice_error *error)
{
    struct watched_node *node = find(broker, name);
    if (!node)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "Add it first.",
                             "the broker has no node %s", name ? name : "");
    lattice_broker_step(broker, now_ms);
    if (node->condition != LATTICE_BROKER_OUT) {
        broker->records[cohort_of(node)].faults++;
        if (!broker->last_fault_ms || now_ms >= broker->last_fault_ms + INCIDENT_MS)
            broker->lulls[lull_at(broker, now_ms)].faults++;
        broker->last_fault_ms = GREATER(broker->last_fault_ms, now_ms);
    }
    node->has_failed = true;
    node->served_ms = 0;
    return LATTICE_OK;
}

double lattice_broker_get_failure_rate(const lattice_broker *broker, const char *name)
{
    const struct watched_node *node = find(broker, name);
    return broker->lull_factor * broker->rates[node ? cohort_of(node) : SPOTLESS_COHORT];
}
