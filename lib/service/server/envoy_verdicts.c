#include <inttypes.h>

#include "base/text.h"
#include "core/message/json.h"
#include "service/server/envoy.h"

static void add_cause(struct lattice__arena *arena, lattice_actuator_verdict *verdict,
                      lattice_actuator_cause cause, const char *reason)
{
    const char *before = verdict->reason ? verdict->reason : "";
    verdict->cause = verdict->cause ? verdict->cause : cause;
    verdict->reason = lattice__arena_format(arena, "%s%s%s", before, *before ? "; " : "",
                                            *reason ? reason : lattice_actuator_cause_name(cause));
}

static void add_hold(struct lattice__arena *arena, lattice_actuator_verdict *verdict,
                     lattice_actuator_cause cause, const PB(Hold) *hold)
{
    if (!hold)
        return;
    add_cause(arena, verdict, cause, hold->reason);
    verdict->evicts |= hold->kind == PB_ENUM(HOLD_KIND, DISABLE);
}

/* Neither scheduler can be told to avoid one GPU, so the whole node is closed. */
static void add_cards(struct lattice__arena *arena, lattice_actuator_verdict *verdict,
                      const lattice_state *state, const struct lattice__node *node)
{
    const struct lattice__card *card;
    for (uint32_t i = 0; (card = lattice__node_card(state, node, i)); i++) {
        char reason[64];
        if (!lattice__card_is_held(card))
            continue;
        lattice__text_format(reason, sizeof(reason), "GPU %" PRIu32 " is %s", i,
                             lattice__enum_name(PB_TYPE(trust_state), card->belief->state).text);
        add_cause(arena, verdict, LATTICE_CAUSE_TRUST, reason);
        verdict->evicts |= lattice__card_has_open_window(card) &&
                           lattice__wall_ms() >=
                               card->window->held_ms + state->records->config.health.drain_grace_ms;
    }
}

struct lattice__node_verdict lattice__envoy_judge(const struct lattice__envoy *envoy,
                                                  struct lattice__arena *arena,
                                                  const struct lattice__node *node)
{
    uint64_t causes = lattice_actuator_get_settings(envoy->actuator)->causes;
    struct lattice__node_verdict entry = { .verdict.node =
                                               lattice__arena_strdup(arena, node->name) };
    lattice_actuator_verdict *verdict = &entry.verdict;
    if (causes & LATTICE_CAUSE_HEALTH)
        add_hold(arena, verdict, LATTICE_CAUSE_HEALTH,
                 lattice__node_hold_of(node, LATTICE__HEALTH_HOLD));
    if (causes & LATTICE_CAUSE_TRUST)
        add_cards(arena, verdict, envoy->server->state, node);
    if (causes & LATTICE_CAUSE_DRIFT)
        add_hold(arena, verdict, LATTICE_CAUSE_DRIFT,
                 lattice__node_hold_of(node, LATTICE__DRIFT_HOLD));
    if (causes & LATTICE_CAUSE_OPERATOR)
        add_hold(arena, verdict, LATTICE_CAUSE_OPERATOR,
                 lattice__node_hold_of(node, LATTICE__OPERATOR_HOLD));

    const PB(HealingOrder) *order = lattice__node_order(node);
    entry.order_id = order ? order->id : 0;
    if (order && lattice__order_reboots(order))
        verdict->reboot = lattice__arena_format(arena, "%" PRIu64, order->id);
    return entry;
}
