/* The circuit breaker: when many nodes seem to fail together, a monitor is the likelier fault. */
#include <inttypes.h>

#include "base/span.h"
#include "base/text.h"
#include "core/health/model.h"

enum {
    LEAST_USUAL_CAP = 4
};

static uint64_t most_in_window(const lattice_health *health)
{
    return GREATER(health->node_count * health->options.breaker_percent / 100, 1);
}

static uint64_t most_held(const lattice_health *health)
{
    uint64_t cap = health->options.breaker_most_held;
    return cap ? cap : GREATER(health->node_count / 2, LEAST_USUAL_CAP);
}

bool lattice__breaker_counts(const lattice_health *health, const struct node *node)
{
    return node->owners && node->round == health->breaker.round;
}

/* It looks at the nodes only once enough are held for the answer to be in doubt. */
static bool is_window_full(const lattice_health *health)
{
    if (health->held_count < most_in_window(health))
        return false;
    uint64_t count = 0;
    for (size_t i = 0; i < health->node_count; i++) {
        const struct node *node = health->nodes[i];
        count += lattice__breaker_counts(health, node) &&
                 health->now_ms < later_by(node->held_ms, health->options.breaker_window_ms);
    }
    return count >= most_in_window(health);
}

static void trip_if_full(lattice_health *health, const struct node *node)
{
    struct breaker *breaker = &health->breaker;
    if (is_window_full(health))
        lattice__text_format(breaker->reason, sizeof(breaker->reason),
                             "%" PRIu64 " of %zu nodes had been held within %s when %s failed too",
                             most_in_window(health), health->node_count,
                             lattice__span(health->options.breaker_window_ms).text, node->name);
    else if (health->held_count >= most_held(health))
        lattice__text_format(breaker->reason, sizeof(breaker->reason),
                             "%" PRIu64 " of %zu nodes were held when %s failed too",
                             health->held_count, health->node_count, node->name);
    else
        return;
    breaker->is_tripped = health->has_fleet_changed = true;
    breaker->tripped_ms = health->now_ms;
    lattice__health_tell(health,
                         (struct news){ LATTICE_HEALTH_ON_BREAKER, LATTICE_HEALTH_CRITICAL },
                         "the circuit breaker has tripped, and no more nodes are held until it is "
                         "reset: %s",
                         breaker->reason);
}

void lattice__breaker_count(lattice_health *health, struct node *node, uint32_t owner)
{
    if (node->owners & owner)
        return;
    if (!node->owners) {
        node->held_ms = health->now_ms;
        node->round = health->breaker.round;
        health->held_count++;
    }
    node->owners |= owner;
    lattice__health_touch(health, node);
}

bool lattice__breaker_admit(lattice_health *health, struct node *node, uint32_t owner)
{
    if (!node->owners && !health->breaker.is_tripped)
        trip_if_full(health, node);
    if (!node->owners && health->breaker.is_tripped)
        return false;
    lattice__breaker_count(health, node, owner);
    return true;
}

void lattice__breaker_release(lattice_health *health, struct node *node, uint32_t owner)
{
    if (!(node->owners & owner))
        return;
    health->held_count -= lattice__breaker_counts(health, node);
    node->owners &= ~owner;
    health->held_count += lattice__breaker_counts(health, node);
    lattice__health_touch(health, node);
}

static bool is_other_owner(lattice_health_owner owner)
{
    return owner == LATTICE_HEALTH_OWNER_TRUST || owner == LATTICE_HEALTH_OWNER_DRIFT;
}

lattice_status lattice_health_request_hold(lattice_health *health, const char *name,
                                           lattice_health_owner owner, uint64_t now_ms,
                                           bool *is_granted, lattice_error *error)
{
    struct node *node;
    TRY(lattice__health_find(health, name, &node, error));
    if (!is_other_owner(owner))
        return lattice__fail(error, LATTICE_ERR_INVALID, "Give a lattice_health_owner.",
                             "there is no owner %d", (int)owner);
    TRY(lattice__health_prepare(health, NULL, error));
    advance_to(health, now_ms);
    *is_granted = lattice__breaker_admit(health, node, owner);
    return LATTICE_OK;
}

void lattice_health_release_hold(lattice_health *health, const char *name,
                                 lattice_health_owner owner)
{
    struct node *node = lattice__map_get_name(&health->by_name, name);
    if (node && is_other_owner(owner))
        lattice__breaker_release(health, node, owner);
}

const lattice_health_breaker *lattice_health_get_breaker(lattice_health *health)
{
    health->breaker_view = (lattice_health_breaker){
        .is_tripped = health->breaker.is_tripped,
        .tripped_ms = health->breaker.tripped_ms,
        .reset_ms = health->breaker.reset_ms,
        .reason = health->breaker.reason,
        .held_count = health->held_count,
        .most_in_window = most_in_window(health),
        .most_held = most_held(health),
    };
    for (size_t i = 0; i < health->node_count; i++)
        health->breaker_view.withheld_count +=
            lattice__faults_with(health->nodes[i]->dossier, LATTICE_FAULT_WITHHELD) > 0;
    return &health->breaker_view;
}

lattice_status lattice_health_reset_breaker(lattice_health *health, const char *user,
                                            uint64_t now_ms, lattice_error *error)
{
    struct breaker *breaker = &health->breaker;
    if (!breaker->is_tripped)
        return lattice__fail(error, LATTICE_ERR_STATE, "There is nothing to reset.",
                             "the circuit breaker has not tripped");
    TRY(lattice__health_prepare(health, NULL, error));
    advance_to(health, now_ms);
    *breaker = (struct breaker){ .tripped_ms = breaker->tripped_ms,
                                 .reset_ms = health->now_ms,
                                 .round = breaker->round + 1 };
    health->held_count = 0;
    health->has_fleet_changed = true;
    lattice__health_tell(
        health,
        (struct news){ LATTICE_HEALTH_ON_BREAKER, LATTICE_HEALTH_CRITICAL, .is_resolved = true },
        "%.80s reset the circuit breaker; nodes left with a withheld fault: %" PRIu64, user,
        lattice_health_get_breaker(health)->withheld_count);
    return LATTICE_OK;
}
