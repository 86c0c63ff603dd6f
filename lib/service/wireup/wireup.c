/* Joins the fences of this node's ranks to those of the step, and ends one that cannot finish. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "service/wireup/parts.h"

enum {
    DEFAULT_TIMEOUT_SECONDS = 60,
    SEARCH_MS = 5000, /* For the node that a fence waits for to name its rank. */
};

DEFINE_OWNED(struct lattice__wireup, lattice__wireup_free)

static void PRINTF_LIKE(4, 5)
    end_step(struct lattice__wireup *wireup, int64_t rank, int exit_code, const char *format, ...)
{
    if (wireup->has_failed)
        return;
    wireup->has_failed = true;
    char why[1024];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(why, sizeof(why), format, arguments);
    va_end(arguments);
    wireup->host.fail(rank, exit_code, why, wireup->host.userdata);
}

static const char *get_node_name(const struct lattice__wireup *wireup, uint32_t node)
{
    return wireup->host.plan->nodes[node]->name;
}

void lattice__wireup_fail(struct lattice__wireup *wireup, int64_t rank, const lattice_error *cause)
{
    end_step(wireup, rank, EXIT_FAILURE, "on %s, %s%s%s", get_node_name(wireup, wireup->host.node),
             cause->message, cause->hint[0] ? ". " : "", cause->hint);
}

void lattice__wireup_abort(struct lattice__wireup *wireup, uint32_t rank, int exit_code,
                           const char *message)
{
    /* No abort may look like a success. */
    int status = (uint8_t)exit_code ? (uint8_t)exit_code : EXIT_FAILURE;
    end_step(wireup, rank, status, "rank %u on %s aborted with code %d%s%s", rank,
             get_node_name(wireup, wireup->host.node), exit_code, *message ? ": " : "", message);
}

static int compare_with_rank(const void *number, const void *rank)
{
    uint32_t a = *(const uint32_t *)number, b = ((const struct lattice__wireup_rank *)rank)->number;
    return (a > b) - (a < b);
}

struct lattice__wireup_rank *lattice__wireup_find_rank(const struct lattice__wireup *wireup,
                                                       uint32_t number)
{
    return bsearch(&number, wireup->ranks, wireup->rank_count, sizeof(*wireup->ranks),
                   compare_with_rank);
}

static lattice_pmi_rank_state get_pmi_state(const struct lattice__wireup_rank *rank)
{
    const lattice_pmi *pmi = rank->wireup->pmi;
    return pmi ? lattice_pmi_get_rank_state(pmi, rank->number) : LATTICE_PMI_RANK_SILENT;
}

/* libpmix does not say who is in a fence, so connecting to it counts as the first. */
static bool has_arrived(const struct lattice__wireup_rank *rank)
{
    const struct lattice__allgather *allgather = &rank->wireup->allgather;
    return allgather->has_arrived || get_pmi_state(rank) == LATTICE_PMI_RANK_IN_FENCE ||
           (rank->has_used_pmix && allgather->finished_count == 0);
}

static uint32_t get_timeout_seconds(const struct lattice__wireup *wireup)
{
    uint32_t given = wireup->host.plan->spec->fence_timeout_seconds;
    return given ? given : DEFAULT_TIMEOUT_SECONDS;
}

static void send_to_neighbour(uint32_t neighbour, const void *bytes, size_t size, void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    wireup->host.send(neighbour, bytes, size, wireup->host.userdata);
}

static void on_result(enum lattice__allgather_dialect dialect, const void *data, size_t size,
                      void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    lattice__timer_stop(wireup->timeout);
    lattice_error error;
    if (dialect == LATTICE__ALLGATHER_PMIX)
        lattice__pmix_finish_fence(wireup->pmix, data, size);
    else if (lattice_pmi_finish_fence(wireup->pmi, data, size, &error) != LATTICE_OK)
        lattice__wireup_fail(wireup, -1, &error);
}

/* Only the first fence is timed: MPI_Finalize has one too, which ranks may reach hours apart. */
static void on_opened(void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    if (wireup->allgather.finished_count == 0)
        lattice__timer_start(wireup->timeout, get_timeout_seconds(wireup) * UINT64_C(1000));
}

static void on_deserted(uint32_t rank, void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    const PB(StepPlan) *plan = wireup->host.plan;
    end_step(wireup, rank, EXIT_FAILURE,
             "rank %u on %s has exited, and the others wait for it in a PMI fence", rank,
             rank < plan->n_rank_nodes ? get_node_name(wireup, plan->rank_nodes[rank]) : "no node");
}

static void on_late(void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    const struct lattice__wireup_rank *late = wireup->ranks;
    while (late < wireup->ranks + wireup->rank_count - 1 && has_arrived(late))
        late++;
    end_step(wireup, late->number, EXIT_FAILURE,
             "PMI fence timeout: rank %u on %s had not arrived after %u s", late->number,
             get_node_name(wireup, wireup->host.node), get_timeout_seconds(wireup));
}

static void on_timeout(void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    uint32_t child = lattice__allgather_search(&wireup->allgather);
    if (child == wireup->searched_child)
        end_step(wireup, -1, EXIT_FAILURE,
                 "PMI fence timeout: %s, or a node beneath it, had not answered after %u s",
                 get_node_name(wireup, child), get_timeout_seconds(wireup));
    wireup->searched_child = child;
    if (!wireup->has_failed)
        lattice__timer_start(wireup->timeout, SEARCH_MS);
}

static const struct lattice__allgather_ops allgather_ops = {
    .send = send_to_neighbour,
    .on_result = on_result,
    .on_opened = on_opened,
    .on_deserted = on_deserted,
    .on_late = on_late,
};

void lattice__wireup_arrive(struct lattice__wireup *wireup, enum lattice__allgather_dialect dialect,
                            const void *data, size_t size)
{
    lattice_error error;
    if (!wireup->has_failed &&
        lattice__allgather_arrive(&wireup->allgather, dialect, data, size, &error) != LATTICE_OK)
        lattice__wireup_fail(wireup, -1, &error);
}

void lattice__wireup_receive(struct lattice__wireup *wireup, uint32_t neighbour, const void *bytes,
                             size_t size)
{
    lattice_error error;
    if (!wireup->has_failed && lattice__allgather_receive(&wireup->allgather, neighbour, bytes,
                                                          size, &error) != LATTICE_OK)
        lattice__wireup_fail(wireup, -1, &error);
}

static void report_desertion(void *userdata)
{
    struct lattice__wireup *wireup = userdata;
    if (!wireup->has_failed)
        lattice__allgather_desert(&wireup->allgather, wireup->deserter, wireup->deserted_fence);
}

bool lattice__wireup_on_exit(struct lattice__wireup *wireup, uint32_t rank)
{
    struct lattice__wireup_rank *exited = lattice__wireup_find_rank(wireup, rank);
    if (!exited || (!wireup->pmi && !wireup->port))
        return false;
    lattice__channel_drain(exited);
    lattice__channel_close(exited);
    if (wireup->pmix)
        lattice__pmix_drain(wireup->pmix);

    uint32_t missed_fence = wireup->allgather.finished_count + has_arrived(exited);
    if (missed_fence < wireup->deserted_fence) {
        wireup->deserter = rank;
        wireup->deserted_fence = missed_fence;
        /* The caller knows how the rank ended, so its account goes first. */
        lattice__task_defer(&wireup->desertion, wireup->host.loop);
    }
    lattice_pmi_rank_state state = get_pmi_state(exited);
    return exited->is_in_pmix ||
           (state != LATTICE_PMI_RANK_SILENT && state != LATTICE_PMI_RANK_FINALIZED);
}

lattice_status lattice__wireup_add_rank(struct lattice__wireup *wireup, uint32_t rank, int child_fd,
                                        struct lattice__buffer *env, int *fd, lattice_error *error)
{
    *fd = -1;
    struct lattice__wireup_rank *added = lattice__wireup_find_rank(wireup, rank);
    if (!added)
        return lattice__fail(error, LATTICE_ERR_NOT_FOUND, "", "rank %u is on another node", rank);
    lattice__wireup_add_variables(wireup, rank, child_fd, env);
    if (env->failed)
        return lattice__fail_nomem(error);
    return wireup->pmi ? lattice__channel_open(added, fd, error) : LATTICE_OK;
}

static bool list_ranks(struct lattice__wireup *wireup)
{
    const PB(StepPlan) *plan = wireup->host.plan;
    size_t capacity = 0;
    for (uint32_t rank = 0; rank < plan->n_rank_nodes; rank++) {
        if (plan->rank_nodes[rank] != wireup->host.node)
            continue;
        if (!RESERVE(wireup->ranks, capacity, wireup->rank_count + 1))
            return false;
        wireup->ranks[wireup->rank_count++] =
            (struct lattice__wireup_rank){ .wireup = wireup, .number = rank, .fd = -1 };
    }
    return true;
}

static bool shares_host(const struct lattice__wireup *wireup)
{
    const PB(StepPlan) *plan = wireup->host.plan;
    for (uint32_t node = 0; node < plan->n_nodes; node++) {
        if (node != wireup->host.node &&
            strcmp(plan->nodes[node]->address, plan->nodes[wireup->host.node]->address) == 0)
            return true;
    }
    return lattice__wireup_is_on_loopback(wireup);
}

static lattice_status offer_pmix(struct lattice__wireup *wireup, lattice_error *error)
{
    TRY(lattice__scratch_name(&wireup->scratch, error));
    wireup->shares_host = shares_host(wireup);
    /* The ranks are then told of it, and so are those of an mpirun, which never connect. */
    if (wireup->shares_host)
        TRY(lattice__scratch_make(&wireup->scratch, error));
    return lattice__pmix_port_new(wireup, &wireup->port, error);
}

static lattice_status make_offers(struct lattice__wireup *wireup, lattice_error *error)
{
    const PB(StepPlan) *plan = wireup->host.plan;
    PB(Pmi) choice = plan->spec->pmi;
    /* A program that is started from a shell must not take the terminal with it when it aborts. */
    bool offers_all = choice == LATTICE__V1__PMI__PMI_UNSPECIFIED &&
                      !(plan->spec->terminal && plan->n_rank_nodes == 1);
    if (offers_all || choice == LATTICE__V1__PMI__PMI_PMI2)
        TRY(lattice__channels_start(wireup, error));
    if (offers_all || choice == LATTICE__V1__PMI__PMI_PMIX)
        TRY(offer_pmix(wireup, error));
    return LATTICE_OK;
}

lattice_status lattice__wireup_new(const struct lattice__wireup_host *host,
                                   struct lattice__wireup **out, lattice_error *error)
{
    OWNED(lattice__wireup_free)
    struct lattice__wireup *wireup = lattice__calloc(1, sizeof(*wireup));
    if (!wireup)
        return lattice__fail_nomem(error);
    const PB(StepPlan) *plan = host->plan;
    *wireup = (struct lattice__wireup){
        .host = *host,
        .scratch.lock = -1,
        .allgather = { &allgather_ops, wireup, host->node, (uint32_t)plan->n_nodes },
        .timeout = lattice__timer_new(host->loop, on_timeout, wireup),
        .desertion = { report_desertion, wireup },
        .deserted_fence = UINT32_MAX,
    };
    if (!wireup->timeout || !list_ranks(wireup))
        return lattice__fail_nomem(error);
    /* MPI names shared memory after it. The port sets apart the clusters of one host. */
    snprintf(wireup->job_name, sizeof(wireup->job_name), "lattice.%" PRIu64 ".%u.%u.%u",
             plan->id->allocation, plan->id->attempt, plan->id->step,
             (uint16_t)plan->nodes[0]->port);
    TRY(make_offers(wireup, error));
    *out = MOVE(wireup);
    return LATTICE_OK;
}

void lattice__wireup_free(struct lattice__wireup *wireup)
{
    if (!wireup)
        return;
    lattice__pmix_port_free(wireup->port);
    lattice__pmix_free(wireup->pmix);
    lattice__scratch_remove(&wireup->scratch);
    for (uint32_t i = 0; i < wireup->rank_count; i++)
        lattice__channel_close(&wireup->ranks[i]);
    lattice_pmi_free(wireup->pmi);
    lattice__allgather_clear(&wireup->allgather);
    lattice__task_cancel(&wireup->desertion);
    lattice__timer_free(wireup->timeout);
    lattice_free(wireup->ranks);
    lattice_free(wireup);
}
