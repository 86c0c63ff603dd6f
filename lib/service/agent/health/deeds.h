/* What has become of the node's orders, and so what keeps a remedy from running twice. It does no
 * I/O. */
#ifndef LATTICE_SERVICE_AGENT_HEALTH_DEEDS_H
#define LATTICE_SERVICE_AGENT_HEALTH_DEEDS_H

#include "base/list.h"
#include "lattice/v1/spool.pb-c.h"
#include "service/agent/health/remedy.h"

enum {
    LATTICE__DEEDS_FILE_VERSION = 1,
    LATTICE__MOST_HEALING_ORDERS = 16, /* Further ones wait for a later list. */
    LATTICE__REMEMBERED_REMEDIES = 32,
    LATTICE__MOST_FOUND_FAULTS = 16,
};

struct lattice__boot_id {
    char text[64];
};

struct lattice__deed {
    struct lattice__list link;
    PB(HealingResult) result;
    bool is_sent;
    uint64_t ticket; /* The result waits for the events up to this one. */

    /* Of a remedy that has started: */
    char name[LATTICE__LONGEST_REMEDY_NAME + 1];
    struct lattice__boot_id boot; /* Empty unless it reboots. */
    uint64_t deadline_ms;

    char message[400];
    PB(HealthEvent) *faults[LATTICE__MOST_FOUND_FAULTS];
};

#define FOR_EACH_DEED(deed, deeds) LIST_FOR_EACH (deed, deeds, struct lattice__deed, link)

static inline bool deed_is_over(const struct lattice__deed *deed)
{
    return deed->result.outcome >= PB_ENUM(HEALING_OUTCOME, SUCCEEDED);
}

/* Finds the order's, or adds one that has no outcome. NULL when memory runs out. */
struct lattice__deed *lattice__deeds_get(struct lattice__list *deeds,
                                         const PB(HealingOrder) *order);
bool lattice__deed_is_listed(const struct lattice__deed *deed, const PB(HealingOrders) *orders);
/* A change has to be sent. */
void lattice__deed_set(struct lattice__deed *deed, PB(HealingOutcome) outcome, const char *format,
                       ...) PRINTF_LIKE(3, 4);
/* Drops those that `orders` lacks, but for `busy` and the last remedies that were started. */
void lattice__deeds_prune(struct lattice__list *deeds, const PB(HealingOrders) *orders,
                          const struct lattice__deed *busy);
void lattice__deeds_clear(struct lattice__list *deeds);

/* Ends a running reboot, if the node has another boot id or its time is up. An empty id is none. */
void lattice__deed_judge_reboot(struct lattice__deed *deed, const char *boot_id, uint64_t wall_ms);

void lattice__deeds_save(struct lattice__list *deeds, struct lattice__buffer *bytes);
/* What was running has failed, unless it is a reboot. Fails with NOMEM. */
lattice_status lattice__deeds_restore(struct lattice__list *deeds, const PB(StoredRemedies) *stored,
                                      lattice_error *error);

#endif
