/* The end of an attempt is not the end of its job, which may wait for longer than its checkpoints
 * are kept. So the time counts from when the leader first says that the job is over. */
#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "service/agent/checkpoints/checkpoints.h"
#include "system/checkpoint/protocol.h"
#include "system/os/clock.h"
#include "system/runtime/spool.h"

enum {
    ASK_AGAIN_MS = 10 * 60 * 1000,
    SHORTEST_GAP_MS = 1000,
    SILENCE_MS = 60000,
};

struct lease {
    struct lattice__list link;
    uint64_t allocation, ask_time_ms;
    bool is_asked;
};

struct lattice__agent_checkpoint {
    struct lattice__agent *agent;
    struct lattice__list leases;
    struct lattice__timer *timer;
    struct lattice__steward_link steward;
    uint64_t deleting; /* The job that it is for. */
};

struct name {
    char text[24];
};

static struct name name_of(uint64_t allocation)
{
    struct name name;
    snprintf(name.text, sizeof(name.text), "%" PRIu64, allocation);
    return name;
}

static struct lattice__path directory_of(const struct lattice__agent *agent)
{
    return lattice__path_join(agent->config.spool_dir, "checkpoint-leases");
}

static struct lease *find(const struct lattice__agent_checkpoint *part, uint64_t allocation)
{
    if (!part)
        return NULL;
    LIST_FOR_EACH (lease, &part->leases, struct lease, link) {
        if (lease->allocation == allocation)
            return lease;
    }
    return NULL;
}

static void ask_about_due(void *userdata)
{
    struct lattice__agent_checkpoint *part = userdata;
    uint64_t now_ms = lattice__wall_ms(), wait_ms = ASK_AGAIN_MS;
    LIST_FOR_EACH (lease, &part->leases, struct lease, link) {
        PB(CheckpointExpiry) question = PB_INIT(CHECKPOINT_EXPIRY);
        question.allocation = lease->allocation;
        if (lease->ask_time_ms > now_ms)
            wait_ms = LESSER(wait_ms, lease->ask_time_ms - now_ms);
        else if (!lease->is_asked && !part->steward.watch)
            lease->is_asked = lattice__link_send(
                part->agent, &PB_TO_SERVER(CHECKPOINT_EXPIRY, .checkpoint_expiry = &question));
    }
    lattice__timer_start(part->timer, wait_ms);
}

static void forget(struct lattice__agent_checkpoint *part, struct lease *lease)
{
    struct lattice__path directory = directory_of(part->agent);
    unlink(lattice__path_join(directory.text, name_of(lease->allocation).text).text);
    lattice__list_remove(&lease->link);
    lattice_free(lease);
}

static void end_deletion(struct lattice__agent_checkpoint *part, const char *failure)
{
    struct lease *lease = find(part, part->deleting);
    if (*failure) {
        lattice__log(&part->agent->service.log, LATTICE_LOG_WARNING,
                     "the checkpoints of job %" PRIu64 " are not deleted yet: %s", part->deleting,
                     failure);
        lease->ask_time_ms = lattice__wall_ms() + ASK_AGAIN_MS;
    } else {
        forget(part, lease);
    }
    lattice__steward_link_close(&part->steward);
    lattice__timer_start(part->timer, 0);
}

static void on_diary(struct lattice__steward_link *link, PB(StewardDiary) *diary)
{
    if (!diary || diary->is_finished)
        end_deletion(CONTAINER_OF(link, struct lattice__agent_checkpoint, steward),
                     diary ? diary->failure : "lattice-steward died");
    lattice__message_free(diary);
}

/* It is not given up, or stewards would pile up on storage that hangs. */
static void on_silence(struct lattice__steward_link *link)
{
    const struct lattice__agent_checkpoint *part =
        CONTAINER_OF(link, struct lattice__agent_checkpoint, steward);
    lattice__log(&part->agent->service.log, LATTICE_LOG_WARNING,
                 "deleting the checkpoints of job %" PRIu64 " hangs", part->deleting);
}

static lattice_status make_part(struct lattice__agent *agent, lattice_error *error)
{
    struct lattice__agent_checkpoint *part = lattice__calloc(1, sizeof(*part));
    if (part)
        part->timer = lattice__timer_new(&agent->service.loop, ask_about_due, part);
    if (!part || !part->timer) {
        lattice_free(part);
        return lattice__fail_nomem(error);
    }
    part->agent = agent;
    part->steward = (struct lattice__steward_link){ on_diary, on_silence, SILENCE_MS };
    agent->checkpoint = part;
    return LATTICE_OK;
}

static lattice_status track(struct lattice__agent *agent, uint64_t allocation, lattice_error *error)
{
    if (!agent->checkpoint)
        TRY(make_part(agent, error));
    struct lease *lease = lattice__calloc(1, sizeof(*lease));
    if (!lease)
        return lattice__fail_nomem(error);
    lease->allocation = allocation;
    lattice__list_append(&agent->checkpoint->leases, &lease->link);
    return LATTICE_OK;
}

lattice_status lattice__leases_open(struct lattice__agent *agent, lattice_error *error)
{
    DIR *listing = opendir(directory_of(agent).text);
    lattice_status status = LATTICE_OK;
    for (const struct dirent *entry; listing && !status && (entry = readdir(listing));) {
        uint64_t allocation;
        if (lattice__text_to_number(entry->d_name, &allocation))
            status = track(agent, allocation, error);
    }
    if (listing)
        closedir(listing);
    return status;
}

void lattice__leases_close(struct lattice__agent *agent)
{
    struct lattice__agent_checkpoint *part = MOVE(agent->checkpoint);
    if (!part)
        return;
    LIST_FOR_EACH (lease, &part->leases, struct lease, link)
        lattice_free(lease);
    lattice__steward_link_close(&part->steward);
    lattice__timer_free(part->timer);
    lattice_free(part);
}

lattice_status lattice__leases_add(const struct lattice__attempt *attempt, lattice_error *error)
{
    struct lattice__agent *agent = attempt->agent;
    uint64_t allocation = attempt->duty.allocation;
    PB(StewardLease) terms = PB_INIT(STEWARD_LEASE);
    terms.version = LATTICE__STEWARD_VERSION;
    terms.identity = attempt->launch->identity;
    terms.plan = attempt->launch->checkpoint;
    struct lattice__path directory = directory_of(agent);
    TRY(lattice__directory_make(directory.text, 0700, error));
    TRY(lattice__spool_save(directory.text, name_of(allocation).text, &terms, error));
    return find(agent->checkpoint, allocation) ? LATTICE_OK : track(agent, allocation, error);
}

void lattice__leases_review(struct lattice__agent *agent, uint64_t allocation)
{
    struct lease *lease = find(agent->checkpoint, allocation);
    if (!lease)
        return;
    lease->ask_time_ms = 0;
    lattice__timer_start(agent->checkpoint->timer, 0);
}

void lattice__leases_on_welcome(struct lattice__agent *agent)
{
    if (!agent->checkpoint)
        return;
    LIST_FOR_EACH (lease, &agent->checkpoint->leases, struct lease, link)
        lease->is_asked = false;
    lattice__timer_start(agent->checkpoint->timer, 0);
}

static void start_deletion(struct lattice__agent_checkpoint *part, uint64_t allocation,
                           const PB(StewardLease) *terms)
{
    PB(StewardOrder) order = PB_INIT(STEWARD_ORDER);
    order.task = PB_ENUM(STEWARD_TASK, DELETE);
    order.identity = terms->identity;
    order.plan = terms->plan;
    part->deleting = allocation;
    lattice_error error;
    if (lattice__steward_link_open(&part->steward, part->agent, &order, &error) != LATTICE_OK)
        end_deletion(part, error.message);
}

void lattice__leases_on_answer(struct lattice__agent *agent, const PB(CheckpointExpiry) *answer)
{
    struct lattice__agent_checkpoint *part = agent->checkpoint;
    struct lease *lease = find(part, answer->allocation);
    if (!lease)
        return;
    uint64_t now_ms = lattice__wall_ms();
    lease->is_asked = false;
    lease->ask_time_ms = now_ms + ASK_AGAIN_MS;
    lattice__timer_start(part->timer, 0);
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
    struct lattice__path directory = directory_of(agent);
    struct name name = name_of(answer->allocation);
    PB(StewardLease) *terms;
    if (lattice__spool_load(directory.text, name.text, PB_TYPE(steward_lease),
                            LATTICE__STEWARD_VERSION, &arena, &terms, NULL) != LATTICE_OK ||
        !terms->plan)
        return;
    if (answer->is_over != (terms->over_time_ms != 0)) {
        terms->over_time_ms = answer->is_over ? now_ms : 0;
        lattice__spool_save(directory.text, name.text, terms, NULL);
    }
    uint64_t retention_ms = LESSER(terms->plan->retention_ms, UINT64_MAX / 2);
    lease->ask_time_ms =
        answer->is_over ? terms->over_time_ms + retention_ms
                        : now_ms + LESSER(GREATER(retention_ms, SHORTEST_GAP_MS), ASK_AGAIN_MS);
    if (lease->ask_time_ms <= now_ms && !part->steward.watch)
        start_deletion(part, answer->allocation, terms);
}
