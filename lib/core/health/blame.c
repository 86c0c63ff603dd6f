/* Job or node? The rule is in doc/health-engine.md. */
#include <inttypes.h>
#include <string.h>

#include "base/options.h"
#include "base/text.h"
#include "core/health/model.h"

enum {
    MOST_RECENTS = 8192,
    MOST_FAILURES_OF_A_USER = LONGEST_STREAK / 2,
    RUNS_REMEMBERED = 200,
    LEAST_LEAD = 2,
    LEAST_FAILURES_OF_A_SUSPECT = 2,
};

#define AGENT "lattice"
#define PROVEN_CHECK "JobsKeepFailing"
#define UNPROVEN_CHECK "JobsOfFewUsersFail"

#define LEAST_FAILURE_RATE 0.02
/* One user's failures are far from independent, those of one array least of all. */
#define LEAST_CHANCE_OF_ANOTHER_JOB 0.25
#define LEAST_CHANCE_OF_ANOTHER_TASK 0.5
#define LEAST_CHANCE_OF_A_USER 0.0025

static void forget_oldest(struct recents *recents)
{
    struct recent *oldest = LIST_FIRST(&recents->by_age, struct recent, link);
    lattice__list_remove(&oldest->link);
    lattice__map_remove(&recents->by_key, oldest->key);
    lattice_free(oldest);
}

void *lattice__recents_use(struct recents *recents, uint64_t key, size_t item_size)
{
    struct recent *item = lattice__map_get(&recents->by_key, key);
    if (!item) {
        item = lattice__map_reserve(&recents->by_key, 1) ? lattice__calloc(1, item_size) : NULL;
        if (!item)
            return NULL;
        if (recents->by_key.count == MOST_RECENTS)
            forget_oldest(recents);
        item->key = key;
        lattice__map_put(&recents->by_key, key, item);
    }
    lattice__list_append(&recents->by_age, &item->link);
    return item;
}

void lattice__recents_clear(struct recents *recents)
{
    LIST_FOR_EACH (item, &recents->by_age, struct recent, link)
        lattice_free(item);
    lattice__map_clear(&recents->by_key);
}

static void count_run(struct user *user, bool has_failed)
{
    if (user->runs >= RUNS_REMEMBERED) {
        user->runs /= 2;
        user->failures = (user->failures + 1) / 2;
    }
    user->runs++;
    user->failures += has_failed;
}

/* Until more is known of a user, one job in four is taken to fail. */
static double failure_rate(const struct user *user)
{
    double rate = user ? ((double)user->failures + 1) / ((double)user->runs + 4) : 1;
    return GREATER(rate, LEAST_FAILURE_RATE);
}

static bool is_recent(const lattice_health *health, uint64_t time_ms)
{
    return health->now_ms < later_by(time_ms, health->options.blame_window_ms);
}

bool lattice__blame_counts(const lattice_health *health, const struct failure *failure)
{
    const struct job *job = lattice__map_get(&health->blame.jobs.by_key, failure->job);
    return !failure->is_shared && is_recent(health, failure->time_ms) &&
           !(job && job->is_explained);
}

struct evidence {
    double chance; /* That a sound node would have such a streak. */
    uint64_t jobs, users;
};

/* That of the user whose first failure is at `first`. */
static struct evidence weigh_user(const lattice_health *health, const struct streak *streak,
                                  const struct failure *first)
{
    double rate = failure_rate(lattice__map_get(&health->blame.users.by_key, first->user));
    struct evidence evidence = { .chance = 1 };
    for (const struct failure *at = first; at < streak->failures + streak->count; at++) {
        const struct job *job = lattice__map_get(&health->blame.jobs.by_key, at->job);
        if (at->user != first->user || !lattice__blame_counts(health, at))
            continue;
        double least = at->array && at->array == first->array ? LEAST_CHANCE_OF_ANOTHER_TASK
                                                              : LEAST_CHANCE_OF_ANOTHER_JOB;
        if (!evidence.jobs || (job && job->has_succeeded))
            evidence.chance *= rate;
        else if (at->follows_success)
            evidence.chance *= GREATER(rate, least);
        else
            continue;
        evidence.jobs++;
    }
    return evidence;
}

static bool is_first_of_user(const struct streak *streak, const struct failure *failure)
{
    for (const struct failure *earlier = streak->failures; earlier < failure; earlier++) {
        if (earlier->user == failure->user)
            return false;
    }
    return true;
}

static struct verdict weigh_users(const lattice_health *health, const struct streak *streak)
{
    const lattice_health_options *options = &health->options;
    struct verdict verdict = { 0 };
    double chance = 1, capped_chance = 1;
    for (const struct failure *at = streak->failures; at < streak->failures + streak->count; at++) {
        if (!is_first_of_user(streak, at))
            continue;
        struct evidence one = weigh_user(health, streak, at);
        chance *= one.chance;
        verdict.jobs += one.jobs;
        verdict.users += one.jobs > 0;
        capped_chance *=
            options->blame_users > 1 ? GREATER(one.chance, LEAST_CHANCE_OF_A_USER) : one.chance;
    }
    verdict.is_unlikely =
        verdict.jobs >= options->blame_jobs && chance * (double)options->blame_odds <= 1;
    verdict.is_proven = verdict.is_unlikely && verdict.users >= options->blame_users &&
                        capped_chance * (double)options->blame_odds <= 1;
    return verdict;
}

static lattice_status accuse(lattice_health *health, struct node *node, struct verdict verdict,
                             lattice_error *error)
{
    const char *doubt = lattice__blame_has_sole_user(health)
                            ? "; it is held if more fail here among jobs that succeed elsewhere"
                            : "; it is held if other users' jobs fail here too";
    char message[LINE_BYTES];
    lattice__text_format(message, sizeof(message),
                         "%" PRIu64 " jobs of %" PRIu64
                         " user%s failed here in a row, while jobs succeeded elsewhere%s",
                         verdict.jobs, verdict.users, verdict.users == 1 ? "" : "s",
                         verdict.is_proven ? "" : doubt);
    lattice_health_event event = {
        .size = sizeof(event),
        .node = node->name,
        .agent = AGENT,
        .component = "Node",
        .check = verdict.is_proven ? PROVEN_CHECK : UNPROVEN_CHECK,
        .message = message,
        .action = verdict.is_proven ? LATTICE_ACTION_CONTACT_SUPPORT : LATTICE_ACTION_NONE,
        .flags = verdict.is_proven ? LATTICE_HEALTH_FATAL | LATTICE_HEALTH_SKIP_DRAIN : 0,
    };
    return lattice__health_take(health, node, &event, error);
}

static lattice_status end_warning(lattice_health *health, struct node *node, const char *why,
                                  lattice_error *error)
{
    for (uint32_t i = node->dossier ? node->dossier->fault_count : 0; i-- > 0;) {
        const struct fault *fault = &node->dossier->faults[i];
        if (fault->effect != LATTICE_FAULT_WARNS ||
            strcmp(fault->report->event.check, UNPROVEN_CHECK) != 0)
            continue;
        TRY(lattice__health_prepare(health, node, error));
        lattice__fault_close(health, node, i, why);
    }
    return LATTICE_OK;
}

static lattice_status judge_node(lattice_health *health, struct node *node, lattice_error *error)
{
    const struct streak *streak = &node->streak;
    if (streak->count < health->options.blame_jobs || node->owners & OWNER_HEALTH)
        return LATTICE_OK;
    bool is_sole = lattice__blame_has_sole_user(health);
    if (is_sole)
        health->blame.suspect = node->key;
    /* If nothing has succeeded since the streak began, the trouble may be everywhere. */
    if (health->blame.success_turn < streak->failures[0].turn)
        return LATTICE_OK;
    struct verdict verdict = weigh_users(health, streak);
    if (is_sole && !verdict.is_proven)
        verdict = lattice__blame_weigh_sole_user(health, node);
    if (!verdict.is_unlikely)
        return LATTICE_OK;
    TRY(accuse(health, node, verdict, error));
    if (!verdict.is_proven)
        return LATTICE_OK;
    health->blame.suspect = 0;
    /* That acquits the other nodes of these jobs. */
    for (uint32_t i = 0; node->owners & OWNER_HEALTH && i < streak->count; i++) {
        struct job *job = lattice__map_get(&health->blame.jobs.by_key, streak->failures[i].job);
        if (job)
            job->is_explained = true;
    }
    return end_warning(health, node, "it is no longer in doubt", error);
}

/* Returns whether it is the user's first failure in the streak. */
static bool extend_streak(const lattice_health *health, struct streak *streak,
                          struct failure failure, const struct user *user)
{
    while (streak->count && !is_recent(health, streak->failures[0].time_ms))
        REMOVE_AT(streak->failures, streak->count, 0);
    uint32_t own = 0, weakest = LONGEST_STREAK;
    for (uint32_t i = 0; i < streak->count; i++) {
        const struct failure *earlier = &streak->failures[i];
        if (earlier->job == failure.job)
            return false;
        if (earlier->user != failure.user)
            continue;
        if (own++ && !earlier->follows_success)
            weakest = i;
        failure.follows_success = user->success_turn > earlier->turn;
    }
    bool has_enough =
        own >= (lattice__blame_has_sole_user(health) ? LONGEST_STREAK : MOST_FAILURES_OF_A_USER);
    if (has_enough && weakest == LONGEST_STREAK && own < LONGEST_STREAK)
        return false;
    if (has_enough && weakest < LONGEST_STREAK)
        REMOVE_AT(streak->failures, streak->count, weakest);
    else if (streak->count == LONGEST_STREAK)
        REMOVE_AT(streak->failures, streak->count, 0);
    streak->failures[streak->count++] = failure;
    return !own;
}

/* A failure on a node that has since been held is explained. */
static void add_place(const lattice_health *health, struct job *job, const struct node *place)
{
    for (uint32_t i = job->node_count; i-- > 0;) {
        const struct node *node = lattice__map_get(&health->by_key, job->nodes[i]);
        if (node && node != place && !(node->owners & OWNER_HEALTH) &&
            is_recent(health, job->times_ms[i]) && job->node_count < MOST_JOB_NODES)
            continue;
        job->nodes[i] = job->nodes[--job->node_count];
        job->times_ms[i] = job->times_ms[job->node_count];
    }
    job->nodes[job->node_count] = place->key;
    job->times_ms[job->node_count++] = health->now_ms;
    job->is_explained |= job->node_count > 1;
}

/* Whether other jobs have just failed there too. Where several nodes fail together, their victims
 * go from one to the next, so another user's job is discounted only once it has been blamed. */
static bool is_suspect(const lattice_health *health, const struct node *node, struct failure own)
{
    uint32_t others = 0;
    for (uint32_t i = 0; node && i < node->streak.count; i++) {
        const struct failure *failure = &node->streak.failures[i];
        const struct job *job = lattice__map_get(&health->blame.jobs.by_key, failure->job);
        bool is_discounted =
            job && (failure->user == own.user ? job->is_explained : job->was_blamed);
        others += failure->job != own.job && is_recent(health, failure->time_ms) && !is_discounted;
    }
    return others >= LEAST_FAILURES_OF_A_SUSPECT;
}

static const char *judge_job(lattice_health *health, struct job *job, struct failure latest)
{
    uint32_t sound = 0;
    for (uint32_t i = 0; i < job->node_count; i++)
        sound += !is_suspect(health, lattice__map_get(&health->by_key, job->nodes[i]), latest);
    bool has_tried_all = job->node_count >= GREATER(health->node_count - health->held_count, 2);
    if (sound < health->options.blame_nodes && !has_tried_all)
        return NULL;
    lattice__text_format(health->job_reason, sizeof(health->job_reason),
                         "it failed on %" PRIu32 " different nodes, which points to the job itself",
                         job->node_count);
    job->node_count = 0;
    job->was_blamed = true;
    if (lattice__health_may_tell(health, NULL, &health->blame.notices))
        lattice__health_tell(
            health,
            (struct news){ is_dry_run(health) ? LATTICE_HEALTH_ON_DRY_RUN : LATTICE_HEALTH_ON_JOB,
                           .job = job->recent.key },
            "job %" PRIu64 " %s held: %s", job->recent.key, is_dry_run(health) ? "would be" : "is",
            health->job_reason);
    return is_dry_run(health) ? NULL : health->job_reason;
}

static struct node *node_named(const lattice_health *health, const char *name)
{
    return name ? lattice__map_get_name(&health->by_name, name) : NULL;
}

static bool has_failed_on(const struct node *node, uint64_t job)
{
    for (uint32_t i = 0; i < node->streak.count; i++) {
        if (node->streak.failures[i].job == job)
            return true;
    }
    return false;
}

static uint32_t users_of(const struct streak *streak)
{
    uint32_t users = 0;
    for (uint32_t i = 0; i < streak->count; i++)
        users += is_first_of_user(streak, &streak->failures[i]);
    return users;
}

/* The nodes that may have failed an attempt. */
struct lineup {
    const char *const *names;
    size_t count;
    struct node *first;   /* It has failed the most users. NULL if none is known, or one is held. */
    bool is_close;        /* A bad node's neighbours share most of its failures. */
    bool is_known_to_job; /* It has failed on one of them before. */
};

static struct lineup line_up(const lattice_health *health, const lattice_health_attempt *attempt)
{
    struct lineup lineup = { attempt->nodes, attempt->node_count };
    for (size_t i = 0; i < attempt->node_count; i++) {
        const struct node *node = node_named(health, attempt->nodes[i]);
        if (node && node->owners & OWNER_HEALTH)
            return lineup;
    }
    if (node_named(health, attempt->failed_node))
        lineup = (struct lineup){ &attempt->failed_node, 1 };
    uint32_t most = 0, rival = 0;
    for (size_t i = 0; i < lineup.count; i++) {
        struct node *node = node_named(health, lineup.names[i]);
        if (!node)
            continue;
        lineup.is_known_to_job |= has_failed_on(node, attempt->job);
        uint32_t users = users_of(&node->streak);
        if (lineup.first)
            rival = GREATER(rival, LESSER(users, most));
        if (!lineup.first || users > most) {
            lineup.first = node;
            most = users;
        }
    }
    lineup.is_close = lineup.count > 1 && most < rival + LEAST_LEAD;
    return lineup;
}

static lattice_status take_failure(lattice_health *health, const lattice_health_attempt *attempt,
                                   struct user *user, const char **job_reason, lattice_error *error)
{
    struct lineup lineup = line_up(health, attempt);
    if (!lineup.first)
        return LATTICE_OK;
    struct job *job = lattice__recents_use(&health->blame.jobs, attempt->job, sizeof(*job));
    if (!job)
        return lattice__fail_nomem(error);
    if (!lineup.is_known_to_job)
        add_place(health, job, lineup.first);
    /* Neither one broken job nor one bad node may crowd out the rest. */
    if (!lineup.is_known_to_job && !job->is_explained &&
        lineup.first->streak.count < LONGEST_STREAK)
        lattice__blame_note_outcome(&health->blame, (struct outcome){ attempt->job, attempt->array,
                                                                      lineup.first->key, true });
    struct failure failure = { attempt->job, attempt->array, user->recent.key, health->now_ms,
                               health->blame.turn };
    for (size_t i = 0; i < lineup.count; i++) {
        struct node *node = node_named(health, lineup.names[i]);
        failure.is_shared = lineup.is_close || node != lineup.first;
        /* A node that fails everything must not make its victims look careless. */
        if (node && extend_streak(health, &node->streak, failure, user) && node == lineup.first)
            count_run(user, true);
    }
    TRY(judge_node(health, lineup.first, error));
    TRY(lattice__health_prepare(health, NULL, error));
    if (!(lineup.first->owners & OWNER_HEALTH))
        *job_reason = judge_job(health, job, failure);
    return LATTICE_OK;
}

/* A node that runs a job may be about to clear itself, so it waits for that or its next failure. */
static lattice_status judge_suspect(lattice_health *health, lattice_error *error)
{
    struct node *node = lattice__map_get(&health->by_key, health->blame.suspect);
    if (!node || node->use & LATTICE_HEALTH_BUSY || !lattice__blame_has_sole_user(health))
        return LATTICE_OK;
    return judge_node(health, node, error);
}

static lattice_status take_success(lattice_health *health, const lattice_health_attempt *attempt,
                                   struct user *user, lattice_error *error)
{
    count_run(user, false);
    user->success_turn = health->blame.success_turn = health->blame.turn;
    lattice__blame_note_outcome(&health->blame, (struct outcome){ attempt->job, attempt->array });
    for (size_t i = 0; i < attempt->node_count; i++) {
        struct node *node = node_named(health, attempt->nodes[i]);
        if (!node)
            continue;
        node->streak.count = 0;
        TRY(end_warning(health, node, "a job has succeeded here", error));
    }
    struct job *job = lattice__map_get(&health->blame.jobs.by_key, attempt->job);
    if (job) {
        job->has_succeeded = true;
        for (uint32_t i = 0; i < job->node_count; i++) {
            struct node *node = lattice__map_get(&health->by_key, job->nodes[i]);
            if (node)
                TRY(judge_node(health, node, error));
        }
        job->node_count = 0;
    }
    return judge_suspect(health, error);
}

lattice_status lattice_health_add_attempt(lattice_health *health,
                                          const lattice_health_attempt *attempt, uint64_t now_ms,
                                          const char **job_reason, lattice_error *error)
{
    lattice_health_attempt copy;
    TRY(lattice__options_copy(&copy, sizeof(copy), attempt, error));
    if (!copy.job || !copy.user || !copy.node_count || !copy.nodes)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Set job, user and nodes.",
                             "an attempt needs its job, its user and its nodes");
    *job_reason = NULL;
    if (health->options.flags & LATTICE_HEALTH_NO_BLAME)
        return LATTICE_OK;
    struct user *user = lattice__recents_use(&health->blame.users,
                                             lattice__health_hash(copy.user, 0), sizeof(*user));
    if (!user)
        return lattice__fail_nomem(error);
    advance_to(health, now_ms);
    lattice__blame_note_user(health, user->recent.key);
    health->blame.turn++;
    return copy.has_failed ? take_failure(health, &copy, user, job_reason, error)
                           : take_success(health, &copy, user, error);
}
