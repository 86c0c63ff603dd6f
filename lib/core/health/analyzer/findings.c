/* The events that the analyzer gives. */
#include "base/error.h"
#include "base/text.h"
#include "core/health/analyzer/model.h"
#include "core/health/event.h"

/* The one entity of a warning, so that the healthy event which ends it can end no other. */
#define WARNING_ENTITY "PATTERN"

static lattice_status add(struct lattice__findings *findings, lattice_health_event event,
                          lattice_error *error)
{
    event.size = sizeof(event);
    event.agent = LATTICE__ANALYZER_AGENT;
    findings->arena.failed = false;
    if (!RESERVE(findings->events, findings->capacity, findings->count + 1))
        return lattice__fail_nomem(error);
    TRY(lattice__health_event_copy(&findings->arena, &event, &findings->events[findings->count],
                                   error));
    findings->count++;
    return LATTICE_OK;
}

lattice_status lattice__findings_raise(struct lattice__findings *findings, const struct past *past,
                                       const struct sighting *sighting, const char *evidence,
                                       lattice_error *error)
{
    const struct rule *rule = sighting->rule;
    const lattice_health_event *cause = sighting->event;
    char message[LATTICE__LONGEST_EVENT_TEXT + 1];
    lattice__text_format(message, sizeof(message), "%s: %s.%s%s", sighting->subject, evidence,
                         *rule->pattern.message ? " " : "", rule->pattern.message);

    lattice_health_pair devices[LATTICE__MOST_EVENT_ITEMS];
    lattice_health_pair metadata[LATTICE__MOST_EVENT_ITEMS + 2] = { { "check", cause->check } };
    size_t device_count = 0, metadata_count = 1;
    if (past->rack)
        metadata[metadata_count++] = (lattice_health_pair){ "rack", past->rack->name };
    for (size_t i = 0; i < LESSER(cause->entity_count, LATTICE__MOST_EVENT_ITEMS); i++) {
        if (lattice__entity_is_device(cause->entities[i].key))
            devices[device_count++] = cause->entities[i];
        metadata[metadata_count++] = cause->entities[i];
    }
    const lattice_health_pair subject = { WARNING_ENTITY, sighting->subject };
    return add(
        findings,
        (lattice_health_event){
            .node = past->node,
            .component = rule->pattern.kind == LATTICE__PATTERN_RACK ? "RACK" : cause->component,
            .check = rule->pattern.name,
            .message = message,
            .codes = cause->codes,
            .code_count = cause->code_count,
            .entities = rule->is_fatal ? devices : &subject,
            .entity_count = rule->is_fatal ? device_count : 1,
            .metadata = metadata,
            .metadata_count = metadata_count,
            .custom_action = rule->custom_action,
            .time_ms = sighting->now_ms,
            .action = rule->action,
            .flags = rule->is_fatal ? LATTICE_HEALTH_FATAL : 0,
        },
        error);
}

lattice_status lattice__findings_end(struct lattice__findings *findings, const struct past *past,
                                     const struct warning *warning, uint64_t now_ms,
                                     lattice_error *error)
{
    const lattice_health_pair subject = { WARNING_ENTITY, warning->text };
    return add(
        findings,
        (lattice_health_event){ .node = past->node,
                                .check = warning->check,
                                .message = "The pattern has not been seen for a whole window.",
                                .entities = &subject,
                                .entity_count = 1,
                                .time_ms = now_ms,
                                .flags = LATTICE_HEALTH_HEALTHY },
        error);
}

/* A fatal finding has no warning, and its count began again when it was raised. */
void lattice__analyzer_dismiss(struct lattice__analyzer *analyzer,
                               const lattice_health_event *event)
{
    struct past *past = lattice__map_get_name(&analyzer->pasts, event->node);
    if (!past || strcmp(event->agent, LATTICE__ANALYZER_AGENT) != 0 || event->entity_count != 1)
        return;
    for (size_t i = past->warning_count; i-- > 0;) {
        struct warning *warning = &past->warnings[i];
        if (strcmp(warning->check, event->check) != 0 ||
            strcmp(warning->text, event->entities[0].value) != 0)
            continue;
        struct rule_tally *tally = lattice__past_find_tally(past, warning->rule, warning->subject);
        if (tally)
            *tally = past->tallies[--past->tally_count];
        *warning = past->warnings[--past->warning_count];
    }
}

void lattice__findings_clear(struct lattice__findings *findings)
{
    lattice_free(findings->events);
    lattice__arena_clear(&findings->arena);
    *findings = (struct lattice__findings){ 0 };
}
