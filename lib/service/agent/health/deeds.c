#include "service/agent/health/deeds.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

static struct lattice__deed *add(struct lattice__list *deeds, uint64_t id, uint64_t time_ms)
{
    struct lattice__deed *deed = lattice__calloc(1, sizeof(*deed));
    if (!deed)
        return NULL;
    deed->result = (PB(HealingResult))PB_INIT(HEALING_RESULT);
    deed->result.id = id;
    deed->result.time_ms = time_ms;
    deed->result.message = deed->message;
    deed->result.faults = deed->faults;
    lattice__list_append(deeds, &deed->link);
    return deed;
}

static void free_deed(struct lattice__deed *deed)
{
    for (size_t i = 0; i < deed->result.n_faults; i++)
        lattice__message_free(deed->faults[i]);
    lattice__list_remove(&deed->link);
    lattice_free(deed);
}

static bool answers(const struct lattice__deed *deed, const PB(HealingOrder) *order)
{
    return deed->result.id == order->id && deed->result.time_ms == order->time_ms;
}

struct lattice__deed *lattice__deeds_get(struct lattice__list *deeds, const PB(HealingOrder) *order)
{
    FOR_EACH_DEED (deed, deeds) {
        if (answers(deed, order))
            return deed;
    }
    return add(deeds, order->id, order->time_ms);
}

bool lattice__deed_is_listed(const struct lattice__deed *deed, const PB(HealingOrders) *orders)
{
    for (size_t i = 0; i < orders->n_orders; i++) {
        if (answers(deed, orders->orders[i]))
            return true;
    }
    return false;
}

void lattice__deed_set(struct lattice__deed *deed, PB(HealingOutcome) outcome, const char *format,
                       ...)
{
    char message[sizeof(deed->message)];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(message, sizeof(message), format, arguments);
    va_end(arguments);
    deed->is_sent &= outcome == deed->result.outcome && strcmp(message, deed->message) == 0;
    deed->result.outcome = outcome;
    memcpy(deed->message, message, strlen(message) + 1);
}

void lattice__deeds_prune(struct lattice__list *deeds, const PB(HealingOrders) *orders,
                          const struct lattice__deed *busy)
{
    size_t started_count = 0;
    FOR_EACH_DEED (deed, deeds)
        started_count += *deed->name != '\0';
    FOR_EACH_DEED (deed, deeds) {
        if (deed == busy || lattice__deed_is_listed(deed, orders))
            continue;
        /* It may be listed again, by a leader that has not heard how it ended. */
        deed->is_sent = false;
        if (*deed->name && started_count <= LATTICE__REMEMBERED_REMEDIES)
            continue;
        started_count -= *deed->name != '\0';
        free_deed(deed);
    }
}

void lattice__deeds_clear(struct lattice__list *deeds)
{
    FOR_EACH_DEED (deed, deeds)
        free_deed(deed);
}

void lattice__deed_judge_reboot(struct lattice__deed *deed, const char *boot_id, uint64_t wall_ms)
{
    if (*boot_id && strcmp(boot_id, deed->boot.text) != 0)
        lattice__deed_set(deed, PB_ENUM(HEALING_OUTCOME, SUCCEEDED), "the node has booted again");
    else if (wall_ms >= deed->deadline_ms)
        lattice__deed_set(deed, PB_ENUM(HEALING_OUTCOME, FAILED),
                          "%s was run, but the node did not boot again in time", deed->name);
}

void lattice__deeds_save(struct lattice__list *deeds, struct lattice__buffer *bytes)
{
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    PB(StoredRemedies) stored = PB_INIT(STORED_REMEDIES);
    stored.version = LATTICE__DEEDS_FILE_VERSION;
    size_t count = 0;
    FOR_EACH_DEED (deed, deeds)
        count++;
    stored.remedies = lattice__arena_calloc(&arena, count, sizeof(void *));
    FOR_EACH_DEED (deed, deeds) {
        PB(StoredRemedy) each = PB_INIT(STORED_REMEDY);
        each.result = &deed->result;
        each.name = deed->name;
        each.boot_id = deed->boot.text;
        each.deadline_ms = deed->deadline_ms;
        if (*deed->name && !arena.failed)
            stored.remedies[stored.n_remedies++] =
                lattice__arena_memdup(&arena, &each, sizeof(each));
    }
    if (arena.failed)
        bytes->failed = true;
    else
        lattice__message_pack(&stored, bytes);
}

lattice_status lattice__deeds_restore(struct lattice__list *deeds, const PB(StoredRemedies) *stored,
                                      lattice_error *error)
{
    for (size_t i = 0; i < stored->n_remedies; i++) {
        const PB(StoredRemedy) *each = stored->remedies[i];
        if (!each->result)
            continue;
        struct lattice__deed *deed = add(deeds, each->result->id, each->result->time_ms);
        if (!deed)
            return lattice__fail_nomem(error);
        lattice__text_format(deed->name, sizeof(deed->name), "%s", each->name);
        lattice__text_format(deed->boot.text, sizeof(deed->boot.text), "%s", each->boot_id);
        deed->deadline_ms = each->deadline_ms;
        deed->result.simulated = each->result->simulated;
        lattice__deed_set(deed, each->result->outcome, "%s", each->result->message);
        if (!deed_is_over(deed) && !*deed->boot.text)
            lattice__deed_set(deed, PB_ENUM(HEALING_OUTCOME, FAILED),
                              "the agent stopped while %s ran, and does not run it twice",
                              deed->name);
    }
    return LATTICE_OK;
}
