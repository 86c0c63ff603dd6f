/* What the engine gives its caller: notices, which are queued, and changes, which are netted. */
#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

#include "base/text.h"
#include "core/health/model.h"

enum {
    MOST_NOTICES_OF_A_CHANGE = MOST_FAULTS + 16,
    NOTICES_PER_HOUR = 30,
};

lattice_status lattice__health_prepare(lattice_health *health, struct node *node,
                                       lattice_error *error)
{
    if (health->notices_taken > health->notice_count / 2) {
        health->notice_count -= health->notices_taken;
        memmove(health->notices, health->notices + health->notices_taken,
                health->notice_count * sizeof(*health->notices));
        health->notices_taken = 0;
    }
    if (!RESERVE(health->notices, health->notice_capacity,
                 health->notice_count + MOST_NOTICES_OF_A_CHANGE))
        return lattice__fail_nomem(error);
    if (node && !node->dossier)
        node->dossier = lattice__dossier_new();
    return node && !node->dossier ? lattice__fail_nomem(error) : LATTICE_OK;
}

static void write_key(struct notice *notice, struct news news)
{
    const char *kind = lattice_health_notice_kind_name(news.kind);
    if (news.kind == LATTICE_HEALTH_ON_FAULT)
        lattice__text_format(notice->key, sizeof(notice->key), "%s/%s/%" PRIu64, kind, notice->node,
                             news.fault);
    else if (news.kind == LATTICE_HEALTH_ON_HOLD || news.kind == LATTICE_HEALTH_ON_PERSON)
        lattice__text_format(notice->key, sizeof(notice->key), "%s/%s", kind, notice->node);
    else if (news.kind == LATTICE_HEALTH_ON_BREAKER)
        lattice__text_format(notice->key, sizeof(notice->key), "%s", kind);
}

void lattice__health_tell(lattice_health *health, struct news news, const char *format, ...)
{
    assert(health->notice_count < health->notice_capacity);
    struct notice *notice = &health->notices[health->notice_count++];
    *notice = (struct notice){
        .is.kind = news.kind,
        .is.severity = news.severity ? news.severity : LATTICE_HEALTH_INFO,
        .is.time_ms = health->now_ms,
        .is.is_resolved = news.is_resolved,
        .is.job = news.job,
        .report = news.report,
    };
    if (news.report)
        news.report->references++;
    if (news.node)
        lattice__text_format(notice->node, sizeof(notice->node), "%s", news.node->name);
    write_key(notice, news);
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(notice->text, sizeof(notice->text), format, arguments);
    va_end(arguments);
}

bool lattice__health_may_tell(lattice_health *health, const struct node *node,
                              struct ration *ration)
{
    if (!ration->used || health->now_ms >= later_by(ration->since_ms, HOUR_MS))
        *ration = (struct ration){ .since_ms = health->now_ms };
    if (ration->used > NOTICES_PER_HOUR)
        return false;
    if (++ration->used <= NOTICES_PER_HOUR)
        return true;
    lattice__health_tell(health, (struct news){ LATTICE_HEALTH_ON_REPEAT, .node = node },
                         "%d such notices came within an hour; for the rest of it, more are acted "
                         "on but not recorded",
                         NOTICES_PER_HOUR);
    return false;
}

const lattice_health_notice *lattice_health_next_notice(lattice_health *health)
{
    struct notice *notice = &health->notice;
    lattice__report_release(MOVE(notice->report));
    if (health->notices_taken == health->notice_count)
        return NULL;
    *notice = health->notices[health->notices_taken++];
    notice->is.node = notice->node;
    notice->is.key = notice->key;
    notice->is.text = notice->text;
    notice->is.event = notice->report ? &notice->report->event : NULL;
    return &notice->is;
}

void lattice__health_touch(lattice_health *health, struct node *node)
{
    if (!lattice__list_is_linked(&node->changed_link))
        lattice__list_append(&health->changed, &node->changed_link);
}

static uint32_t take_flags(struct node *node)
{
    uint32_t flags = 0;
    if (is_held(node) && (!node->is_told_held || node->has_new_reason))
        flags |= LATTICE_HEALTH_DO_HOLD;
    if (!is_held(node) && node->is_told_held)
        flags |= LATTICE_HEALTH_DO_LIFT;
    if (node->has_new_eviction && node->dossier->is_evicting)
        flags |= LATTICE_HEALTH_DO_EVICT;
    if (lattice__order_shown_id(node) != node->told_order_id)
        flags |= LATTICE_HEALTH_DO_ORDER;
    node->is_told_held = is_held(node);
    node->told_order_id = lattice__order_shown_id(node);
    node->has_new_reason = node->has_new_eviction = false;
    return flags;
}

const lattice_health_change *lattice_health_next_change(lattice_health *health)
{
    health->change = (lattice_health_change){ .reason = "" };
    if (health->has_fleet_changed) {
        health->has_fleet_changed = false;
        return &health->change;
    }
    struct node *node = LIST_FIRST(&health->changed, struct node, changed_link);
    if (!node)
        return NULL;
    lattice__list_remove(&node->changed_link);
    health->change.node = node->name;
    health->change.flags = take_flags(node);
    if (is_held(node))
        health->change.reason = node->dossier->reason;
    return &health->change;
}
