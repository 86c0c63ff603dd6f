/* Turns the health engine's notices into entries of the ledger. Each node has a ration of them, so
 * that one which floods cannot fill the ledger, or the log ahead of another's fault. */
#include <inttypes.h>

#include "base/memory.h"
#include "core/control/healing.h"
#include "core/message/health_event.h"

enum {
    MS_PER_ENTRY = 10000,
    MS_PER_SUMMARY = 60000,
    EVENT_BURST = 200,
    DECISION_BURST = 400, /* So a flood of events leaves room for what is done about it. */
    MOST_UNRECORDED_KEYS = 4096,
};

/* For each kind of notice in turn: its action, and that of one that resolves it. */
const char *const lattice__health_actions[] = {
    "HealthEvent",          "HealthEvent",        "HealthFault",
    "HealthFaultEnded",     "HealthRepeat",       "HealthRepeat",
    "HealthHold",           "HealthReturn",       "HealthRepair",
    "HealthRepair",         "HealthNeedsPerson",  "HealthNeedsNobody",
    "HealthBreakerTripped", "HealthBreakerReset", "HealthDryRun",
    "HealthDryRun",         "HealthPolicyError",  "HealthPolicyError",
    "HealthJobBlamed",      "HealthJobBlamed",    NULL,
};

static const char *action_of(lattice_health_notice_kind kind, bool is_resolved)
{
    size_t index = 2 * ((size_t)kind - LATTICE_HEALTH_ON_RECORD) + is_resolved;
    return lattice__health_actions[index < ARRAY_LENGTH(lattice__health_actions) - 1 ? index : 0];
}

static bool has_room(const struct lattice__patient *patient, uint64_t now_ms, uint64_t burst)
{
    return patient->rationed_until_ms < now_ms + burst * MS_PER_ENTRY;
}

static void spend(struct lattice__patient *patient, uint64_t now_ms)
{
    patient->rationed_until_ms = GREATER(patient->rationed_until_ms, now_ms) + MS_PER_ENTRY;
}

void lattice__patient_forget_keys(struct lattice__patient *patient)
{
    char *key;
    for (size_t cursor = 0; (key = lattice__map_next(&patient->unrecorded_keys, &cursor));)
        lattice_free(key);
    lattice__map_clear(&patient->unrecorded_keys);
}

/* A key that is not kept costs only an entry that resolves nothing. */
static void keep_key(struct lattice__patient *patient, const char *key)
{
    struct lattice__map *keys = &patient->unrecorded_keys;
    if (!*key || keys->count >= MOST_UNRECORDED_KEYS || lattice__map_get_name(keys, key))
        return;
    char *copy = lattice__strdup(key);
    if (copy && !lattice__map_put_name(keys, copy, copy))
        lattice_free(copy);
}

/* What resolves a recorded notice is always recorded, or its alert would never end. */
static bool fits_ration(struct lattice__patient *patient, const lattice_health_notice *notice,
                        uint64_t now_ms)
{
    bool is_decision = notice->kind == LATTICE_HEALTH_ON_HOLD ||
                       notice->kind == LATTICE_HEALTH_ON_REPAIR ||
                       notice->kind == LATTICE_HEALTH_ON_PERSON;
    if (!notice->is_resolved &&
        !has_room(patient, now_ms, is_decision ? DECISION_BURST : EVENT_BURST)) {
        keep_key(patient, notice->key);
        return false;
    }
    OWNED(lattice_free)
    char *unrecorded = lattice__map_remove_name(&patient->unrecorded_keys, notice->key);
    if (notice->is_resolved && unrecorded && !has_room(patient, now_ms, EVENT_BURST))
        return false;
    spend(patient, now_ms);
    return true;
}

PB(HealthEntry) *lattice__entry_of_notice(struct lattice__healing *healing,
                                          struct lattice__arena *arena,
                                          const lattice_health_notice *notice)
{
    struct lattice__patient *patient = lattice__patient_find(healing, notice->node);
    if (patient && !fits_ration(patient, notice, healing->now_ms)) {
        patient->unrecorded++;
        lattice__healing_note_change(healing, patient);
        return NULL;
    }
    bool is_grave = notice->severity > LATTICE_HEALTH_INFO && !notice->is_resolved;
    lattice__log(healing->log, is_grave ? LATTICE_LOG_WARNING : LATTICE_LOG_INFO, "%s%s%s",
                 notice->node, *notice->node ? ": " : "", notice->text);

    PB(HealthEntry) entry = PB_INIT(HEALTH_ENTRY);
    entry.action = (char *)action_of(notice->kind, notice->is_resolved);
    entry.node = (char *)notice->node;
    entry.text = (char *)notice->text;
    entry.event = notice->event ? lattice__health_event_to_message(arena, notice->event) : NULL;
    entry.job = notice->job;
    entry.severity = (char *)lattice_health_severity_name(notice->severity);
    entry.key = (char *)notice->key;
    entry.resolved = notice->is_resolved;
    return lattice__message_copy(arena, &entry);
}

PB(HealthEntry) *lattice__entry_of_unrecorded(struct lattice__healing *healing,
                                              struct lattice__arena *arena,
                                              struct lattice__patient *patient)
{
    if (!patient->unrecorded)
        return NULL;
    if (healing->now_ms - patient->summed_up_ms < MS_PER_SUMMARY) {
        lattice__healing_note_change(healing, patient);
        return NULL;
    }
    patient->summed_up_ms = healing->now_ms;
    PB(HealthEntry) entry = PB_INIT(HEALTH_ENTRY);
    entry.action = (char *)action_of(LATTICE_HEALTH_ON_REPEAT, false);
    entry.node = patient->name;
    entry.severity = (char *)lattice_health_severity_name(LATTICE_HEALTH_WARNING);
    entry.text =
        lattice__arena_format(arena, "%" PRIu64 " entries came too fast to be recorded; it is %s",
                              patient->unrecorded, patient->is_held ? "held" : "not held");
    patient->unrecorded = 0;
    return lattice__arena_memdup(arena, &entry, sizeof(entry));
}
