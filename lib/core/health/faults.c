/* A node's open faults: what tells one from another, and how one is told of and ends. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "core/health/model.h"

lattice_status lattice__report_new(const lattice_health_event *event, struct report **out,
                                   lattice_error *error)
{
    OWNED(lattice__report_release) struct report *report = lattice__calloc(1, sizeof(*report));
    if (!report)
        return lattice__fail_nomem(error);
    report->references = 1;
    TRY(lattice__health_event_copy(&report->arena, event, &report->event, error));
    *out = MOVE(report);
    return LATTICE_OK;
}

void lattice__report_release(struct report *report)
{
    if (!report || --report->references)
        return;
    lattice__arena_clear(&report->arena);
    lattice_free(report);
}

struct line lattice__health_summary(const lattice_health_event *event)
{
    char place[100] = "";
    for (size_t i = 0, size = 0; i < LESSER(event->entity_count, 2); i++, size = strlen(place))
        lattice__text_format(place + size, sizeof(place) - size, "%s%s %s", i ? ", " : " on ",
                             event->entities[i].key, event->entities[i].value);
    struct line line;
    lattice__text_format(line.text, sizeof(line.text), "%.60s%s%.40s%s%s%.150s", event->check,
                         event->code_count ? " " : "", event->code_count ? event->codes[0] : "",
                         place, *event->message ? ": " : "", event->message);
    return line;
}

/* Sums, so that the order of entities and of codes does not matter. */
uint64_t lattice__fault_key(const lattice_health_event *event)
{
    uint64_t key = lattice__health_hash(event->check, lattice__health_hash(event->agent, 0));
    for (size_t i = 0; i < event->entity_count; i++)
        key += lattice__health_hash(event->entities[i].value,
                                    lattice__health_hash(event->entities[i].key, 1));
    for (size_t i = 0; i < event->code_count; i++)
        key += lattice__health_hash(event->codes[i], 2);
    return key;
}

/* Monitors name a device more fully in one event than in another, so only the types of entity that
 * both events have are compared. */
static bool covers_entities(const lattice_health_event *healthy, const lattice_health_event *fault)
{
    bool has_common_type = false;
    for (size_t i = 0; i < fault->entity_count; i++) {
        bool has_type = false, has_value = false;
        for (size_t at = 0; at < healthy->entity_count; at++) {
            if (strcmp(healthy->entities[at].key, fault->entities[i].key) != 0)
                continue;
            has_type = true;
            has_value |= strcmp(healthy->entities[at].value, fault->entities[i].value) == 0;
        }
        if (has_type && !has_value)
            return false;
        has_common_type |= has_type;
    }
    return has_common_type || !healthy->entity_count;
}

static bool covers_codes(const lattice_health_event *healthy, const lattice_health_event *fault)
{
    for (size_t i = 0; healthy->code_count && i < fault->code_count; i++) {
        bool is_named = false;
        for (size_t at = 0; at < healthy->code_count; at++)
            is_named |= strcmp(healthy->codes[at], fault->codes[i]) == 0;
        if (!is_named)
            return false;
    }
    return true;
}

bool lattice__fault_is_answered(const struct fault *fault, const lattice_health_event *healthy)
{
    const lattice_health_event *event = &fault->report->event;
    return strcmp(event->agent, healthy->agent) == 0 && strcmp(event->check, healthy->check) == 0 &&
           covers_entities(healthy, event) && covers_codes(healthy, event);
}

static struct news news_of(const struct node *node, const struct fault *fault)
{
    bool is_mild = fault->effect == LATTICE_FAULT_WARNS;
    return (struct news){ LATTICE_HEALTH_ON_FAULT,
                          is_mild ? LATTICE_HEALTH_WARNING : LATTICE_HEALTH_CRITICAL, node,
                          fault->report, fault->id };
}

void lattice__fault_announce(lattice_health *health, struct node *node, struct fault *fault)
{
    static const char *const remarks[] = {
        [LATTICE_FAULT_WARNS] = "",
        [LATTICE_FAULT_HOLDS] = "",
        [LATTICE_FAULT_WITHHELD] = " (not held: the circuit breaker has tripped)",
        [LATTICE_FAULT_DRY_RUN] = " (not held: dry run)",
        [LATTICE_FAULT_OPTED_OUT] = " (not held: the node's label leaves it to people)",
    };
    const struct report *report = fault->report;
    struct dossier *dossier = node->dossier;
    bool is_mild = fault->effect == LATTICE_FAULT_WARNS;
    if (!lattice__health_may_tell(health, node, is_mild ? &dossier->mild : &dossier->grave))
        return;
    fault->is_announced = true;
    struct line summary = lattice__health_summary(&report->event);
    lattice__health_tell(health, news_of(node, fault), "%s%s", summary.text,
                         remarks[fault->effect]);
    if (fault->effect == LATTICE_FAULT_DRY_RUN)
        lattice__health_tell(
            health, (struct news){ LATTICE_HEALTH_ON_DRY_RUN, .node = node, fault->report },
            "would %s the node, with remedy %s, for %s",
            lattice_health_response_name(report->response), report->remedy, summary.text);
}

static void leave_scar(const lattice_health *health, struct dossier *dossier,
                       const struct fault *fault)
{
    uint32_t at = 0;
    while (at < dossier->scar_count && dossier->scars[at].key != fault->key)
        at++;
    if (at < dossier->scar_count || at == MOST_SCARS)
        REMOVE_AT(dossier->scars, dossier->scar_count, at % MOST_SCARS);
    dossier->scars[dossier->scar_count++] =
        (struct scar){ fault->key, health->now_ms, fault->reported_ms, fault->tried };
}

const struct scar *lattice__scar_find(const lattice_health *health, const struct dossier *dossier,
                                      uint64_t key)
{
    for (const struct scar *scar = dossier->scars; scar < dossier->scars + dossier->scar_count;
         scar++) {
        if (scar->key == key &&
            health->now_ms < later_by(scar->closed_ms, health->options.relapse_ms))
            return scar;
    }
    return NULL;
}

void lattice__fault_close(lattice_health *health, struct node *node, uint32_t index,
                          const char *why)
{
    struct dossier *dossier = node->dossier;
    struct fault *fault = &dossier->faults[index];
    if (fault->is_announced) {
        struct news news = news_of(node, fault);
        news.is_resolved = true;
        lattice__health_tell(health, news, "cleared, since %s: %s", why,
                             lattice__health_summary(&fault->report->event).text);
    }
    if (fault->effect != LATTICE_FAULT_WARNS)
        leave_scar(health, dossier, fault);
    if (fault->is_announced || fault->effect != LATTICE_FAULT_WARNS)
        lattice__health_touch(health, node);
    lattice__report_release(fault->report);
    REMOVE_AT(dossier->faults, dossier->fault_count, index);
    lattice__health_wake(health, node);
}

size_t lattice__faults_with(const struct dossier *dossier, lattice_health_effect effect)
{
    size_t count = 0;
    for (uint32_t i = 0; dossier && i < dossier->fault_count; i++)
        count += dossier->faults[i].effect == effect;
    return count;
}
