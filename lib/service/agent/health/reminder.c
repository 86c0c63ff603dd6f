/* Monitors tell of a fault once. A cluster forgets it when the node is removed or a backup is
 * restored, and its acknowledgements then go back. The monitors forget it with the spool. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "service/agent/health/care.h"

enum {
    LONGEST_NUMBER_BYTES = 24,
    RETRY_MS = 5000,
};

static struct lattice__path path_of(const struct lattice__care *care)
{
    return lattice__path_join(care->directory, "committed");
}

/* Only at first and at the end, and unsynced: an earlier number still shows a removal. */
static void store(struct lattice__care *care)
{
    struct lattice__care_reminder *reminder = &care->reminder;
    char text[LONGEST_NUMBER_BYTES];
    lattice__text_format(text, sizeof(text), "%" PRIu64, reminder->committed);
    lattice__directory_make(care->directory, 0700, NULL);
    if (lattice__file_replace(path_of(care).text, text, strlen(text), 0600, false, NULL) ==
        LATTICE_OK)
        reminder->stored = reminder->committed;
}

void lattice__care_reminder_open(struct lattice__care *care)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    if (lattice__file_read(path_of(care).text, LONGEST_NUMBER_BYTES, &text, NULL) == LATTICE_OK &&
        text.size && lattice__text_to_number(text.data, &care->reminder.stored))
        care->reminder.committed = care->reminder.stored;
}

void lattice__care_reminder_close(struct lattice__care *care)
{
    if (!care->reminder.is_owed && care->reminder.committed != care->reminder.stored)
        store(care);
}

void lattice__care_reminder_on_ack(struct lattice__care *care, const PB(HealthAck) *ack)
{
    struct lattice__care_reminder *reminder = &care->reminder;
    uint64_t committed = ack->series == care->events.outbox.series ? ack->sequence : 0;
    if (committed < reminder->committed) {
        lattice__log(care->log, LATTICE_LOG_INFO,
                     "the cluster has forgotten health events of this node, so its faults are "
                     "reported again");
        lattice__care_report_inventory(care);
        reminder->is_owed = reminder->owes_faults = care->watch.is_wanted;
    }
    if (ack->series && ack->series != care->events.outbox.series && !reminder->has_met_old_spool)
        reminder->is_owed = reminder->has_met_old_spool = care->watch.is_wanted;
    reminder->committed = committed;
    if (committed && !reminder->stored)
        store(care);
}

void lattice__care_reminder_step(struct lattice__care *care)
{
    struct lattice__care_reminder *reminder = &care->reminder;
    if (reminder->is_owed && !reminder->check && care->watch.monitor &&
        lattice_health_monitor_start_check(care->watch.monitor, NULL, &reminder->check, NULL) !=
            LATTICE_OK)
        lattice__care_has_come(care, care->now_ms + RETRY_MS);
}

static void repeat_faults(struct lattice__care *care, const lattice_health_source *source)
{
    for (size_t i = 0; i < source->fault_count; i++) {
        lattice_health_event fault = *source->faults[i];
        fault.count = 1;
        /* An old warning would pass for a repeat, and so count towards a pattern. */
        if (fault.flags & LATTICE_HEALTH_FATAL)
            lattice__care_events_raise(care, &fault);
    }
}

/* The faults of these sources usually have no remedy, so only a healthy event ends them. */
static void vouch_for(struct lattice__care *care, const lattice_health_source *source)
{
    const char *colon = strchr(source->name, ':');
    lattice_health_pair path = { "PATH", colon ? colon + 1 : "" };
    lattice_health_event event = { .size = sizeof(event), .flags = LATTICE_HEALTH_HEALTHY };
    if (lattice__text_starts_with(source->name, "scripts:")) {
        event.agent = LATTICE__SCRIPT_MONITOR;
        event.check = path.value;
    } else if (lattice__text_starts_with(source->name, "disk:")) {
        event.agent = "disk-health-monitor";
        event.check = "DiskSpace";
        event.entities = &path;
        event.entity_count = 1;
    } else if (strcmp(source->name, "cloud") == 0) {
        event.agent = "csp-health-monitor";
        event.check = "CSPMaintenance";
    }
    if (event.check)
        lattice__care_events_raise(care, &event);
}

void lattice__care_reminder_on_report(struct lattice__care *care,
                                      const lattice_health_report *report)
{
    struct lattice__care_reminder *reminder = &care->reminder;
    if (report->id != reminder->check)
        return;
    for (size_t i = 0; i < report->source_count; i++) {
        const lattice_health_source *source = report->sources[i];
        if (reminder->owes_faults)
            repeat_faults(care, source);
        if (source->state == LATTICE_SOURCE_WATCHING && !source->fault_count)
            vouch_for(care, source);
    }
    reminder->is_owed = reminder->owes_faults = false;
    reminder->check = 0;
}
