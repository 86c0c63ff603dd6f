/* How a node stands, and what things are called. */
#include "core/health/model.h"

/* The names are those of the values from 1 on. */
#define NAME_OF(value, ...)                             \
    static const char *const names[] = { __VA_ARGS__ }; \
    return (size_t)(value)-1 < ARRAY_LENGTH(names) ? names[(size_t)(value)-1] : "unknown"

const char *lattice_health_response_name(lattice_health_response response)
{
    NAME_OF(response, "ignore", "warn", "hold", "drain");
}

const char *lattice_health_notice_kind_name(lattice_health_notice_kind kind)
{
    NAME_OF(kind, "record", "fault", "repeat", "hold", "repair", "person", "breaker", "dry-run",
            "policy", "job");
}

const char *lattice_health_severity_name(lattice_health_severity severity)
{
    NAME_OF(severity, "info", "warning", "critical");
}

const char *lattice_health_stage_name(lattice_health_stage stage)
{
    NAME_OF(stage, "InService", "Draining", "Waiting", "Queued", "Remediating", "Booting",
            "Verifying");
}

const char *lattice_health_effect_name(lattice_health_effect effect)
{
    NAME_OF(effect, "warns", "holds", "withheld", "dry-run", "opted-out");
}

const lattice_health_standing *lattice_health_get_standing(lattice_health *health, const char *name)
{
    static const struct dossier clean;
    const struct node *node = lattice__map_get_name(&health->by_name, name);
    if (!node)
        return NULL;
    const struct dossier *dossier = node->dossier ? node->dossier : &clean;
    health->standing = (lattice_health_standing){
        .stage = node->dossier ? dossier->stage : LATTICE_HEALTH_IN_SERVICE,
        .since_ms = dossier->since_ms,
        .reason = dossier->reason,
        .advice = dossier->advice,
        .evict_ms = lattice__health_evict_ms(health, node),
        .is_evicting = dossier->is_evicting,
        .needs_person = dossier->needs_person,
        .fault_count = dossier->fault_count,
        .repair_count = lattice__health_recent_repairs(health, dossier),
    };
    return &health->standing;
}

const lattice_health_fault *lattice_health_get_fault(lattice_health *health, const char *name,
                                                     size_t index)
{
    const struct node *node = lattice__map_get_name(&health->by_name, name);
    if (!node || !node->dossier || index >= node->dossier->fault_count)
        return NULL;
    const struct fault *fault = &node->dossier->faults[index];
    health->fault = (lattice_health_fault){
        .id = fault->id,
        .event = &fault->report->event,
        .count = fault->count,
        .first_ms = fault->first_ms,
        .last_ms = fault->last_ms,
        .response = fault->report->response,
        .effect = fault->effect,
        .policy = fault->report->policy,
        .remedy = fault->report->remedy,
    };
    return &health->fault;
}
