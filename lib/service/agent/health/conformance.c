/* Takes the node's fingerprint: at the start, after each period, and when it is ordered. */
#include <string.h>
#include <unistd.h>

#include "service/agent/health/care.h"
#include "system/os/clock.h"

enum {
    RETRY_MS = 60000
};

static struct lattice__care *care_of(struct lattice__work *work)
{
    return CONTAINER_OF(work, struct lattice__care, conformance.work);
}

static bool is_simulated(const struct lattice__care *care)
{
    return care->agent->config.gpus_simulated && !*care->root;
}

/* A simulated node's machine is a directory, which starts with one component for a user to change.
 */
static lattice_status furnish(const char *root, lattice_error *error)
{
    static const char release[] = "simulated\n";
    struct lattice__path directory = lattice__path_join(root, "proc/sys/kernel");
    struct lattice__path file = lattice__path_join(directory.text, "osrelease");
    if (access(file.text, F_OK) == 0)
        return LATTICE_OK;
    TRY(lattice__directory_make(directory.text, 0755, error));
    return lattice__file_replace(file.text, release, strlen(release), 0644, false, error);
}

static lattice_status take(struct lattice__work *work, lattice_error *error)
{
    struct lattice__care *care = care_of(work);
    const struct lattice__agent_config *config = &care->agent->config;
    struct lattice__fingerprint_request request = { care->conformance.root, config->name,
                                                    config->fingerprint.components,
                                                    care->cancel_fd };
    if (is_simulated(care))
        TRY(furnish(request.root, error));
    return lattice__fingerprint_take(&request, &care->conformance.fresh, error);
}

/* Moves the orders for a fingerprint from one outcome to another, and says whether there are any.
 */
static bool move_orders(struct lattice__care *care, PB(HealingOutcome) from, PB(HealingOutcome) to,
                        const char *message)
{
    bool has_any = false;
    for (size_t i = 0; care->orders && i < care->orders->n_orders; i++) {
        const PB(HealingOrder) *order = care->orders->orders[i];
        if (order->kind != PB_ENUM(HEALING_KIND, FINGERPRINT))
            continue;
        struct lattice__deed *deed = lattice__deeds_get(&care->deeds, order);
        if (deed && deed->result.outcome == from) {
            lattice__deed_set(deed, to, "%s", message);
            has_any = true;
        }
    }
    return has_any;
}

static void on_taken(struct lattice__work *work, const lattice_error *failure)
{
    struct lattice__care *care = care_of(work);
    struct lattice__care_conformance *conformance = &care->conformance;
    if (care->is_closing)
        return;
    uint64_t now_ms = lattice__monotonic_ms(),
             period_ms = care->agent->config.fingerprint.period_ms;
    if (failure) {
        if (strcmp(failure->message, conformance->failure.message) != 0)
            lattice__log(care->log, LATTICE_LOG_WARNING, "the fingerprint cannot be taken: %s",
                         failure->message);
        lattice__fingerprint_clear(&conformance->fresh);
    } else {
        lattice__fingerprint_clear(&conformance->known);
        conformance->known = conformance->fresh;
    }
    conformance->fresh = (struct lattice__fingerprint){ 0 };
    conformance->failure = failure ? *failure : (lattice_error){ 0 };
    conformance->taken_ms = now_ms;
    conformance->next_ms = now_ms + (failure ? LESSER(period_ms, RETRY_MS) : period_ms);
    conformance->is_running = conformance->is_sent = false;
    lattice__care_wake(care);
}

void lattice__care_conformance_step(struct lattice__care *care)
{
    struct lattice__care_conformance *conformance = &care->conformance;
    const lattice_error *failure = &conformance->failure;
    if (conformance->is_running)
        return;
    move_orders(care, PB_ENUM(HEALING_OUTCOME, RUNNING),
                failure->status ? PB_ENUM(HEALING_OUTCOME, FAILED)
                                : PB_ENUM(HEALING_OUTCOME, SUCCEEDED),
                failure->status ? failure->message : conformance->known.hash);
    if (!move_orders(care, PB_ENUM(HEALING_OUTCOME, UNSPECIFIED), PB_ENUM(HEALING_OUTCOME, RUNNING),
                     "the fingerprint is being taken") &&
        !lattice__care_has_come(care, conformance->next_ms)) {
        lattice__worker_free(MOVE(conformance->worker));
        return;
    }
    conformance->is_running = true;
    conformance->work = (struct lattice__work){ take, on_taken };
    lattice_error cause;
    if (lattice__care_delegate(care, &conformance->worker, &conformance->work, &cause) !=
        LATTICE_OK)
        on_taken(&conformance->work, &cause);
}

PB(NodeFingerprint) *lattice__care_conformance_take(struct lattice__care *care,
                                                    struct lattice__arena *arena)
{
    struct lattice__care_conformance *conformance = &care->conformance;
    if (conformance->is_sent || !conformance->taken_ms)
        return NULL;
    size_t count = conformance->failure.status ? 0 : conformance->known.count;
    PB(NodeFingerprint) *message = lattice__message_new(arena, PB_TYPE(node_fingerprint));
    if (!message)
        return NULL;
    message->hash = conformance->failure.status ? "" : conformance->known.hash;
    message->failure = conformance->failure.message;
    message->age_ms = care->now_ms - conformance->taken_ms;
    message->period_ms = care->agent->config.fingerprint.period_ms;
    message->components = lattice__arena_calloc(arena, count, sizeof(void *));
    for (size_t i = 0; i < count && !arena->failed; i++) {
        PB(NodeFingerprint__ComponentsEntry) entry = PB_INIT(NODE_FINGERPRINT__COMPONENTS_ENTRY);
        entry.key = (char *)conformance->known.components[i].name;
        entry.value = (char *)conformance->known.components[i].value;
        message->components[message->n_components++] =
            lattice__arena_memdup(arena, &entry, sizeof(entry));
    }
    conformance->is_sent = true;
    return message;
}

void lattice__care_conformance_open(struct lattice__care *care)
{
    struct lattice__agent *agent = care->agent;
    care->conformance.root =
        is_simulated(care)
            ? lattice__arena_format(&agent->service.arena, "%s/machine", agent->config.spool_dir)
            : care->root;
}

void lattice__care_conformance_close(struct lattice__care *care)
{
    lattice__worker_free(MOVE(care->conformance.worker));
    lattice__fingerprint_clear(&care->conformance.fresh);
    lattice__fingerprint_clear(&care->conformance.known);
}
