/* A job's script starts only once all of its nodes have passed their preflight checks and
 * prologues, and have its images and data. This is the leader's observation, which agents repeat
 * after each welcome. */
#include "service/server/session.h"

/* Its nodes have something to fetch or to mount, and each tells when it has. */
static bool is_prepared_first(const struct lattice__allocation *job)
{
    const PB(AllocationSpec) *spec = job->submission->spec;
    const PB(Software) *software = spec->environment;
    return (software && (*software->uenv || *software->tools_uenv || *software->image)) ||
           (spec->data && (spec->data->n_mounts || spec->data->scratch_per_node_bytes)) ||
           (job->is_isolated && job->vni);
}

static bool has_passed(const struct lattice__session *session,
                       const struct lattice__allocation *job)
{
    if (!session)
        return false;
    if (!is_prepared_first(job) &&
        (!session->hello->healing || !session->hello->healing->has_preflight))
        return true;
    for (size_t i = 0; i < session->pass_count; i++) {
        if (session->passes[i].job == job->id && session->passes[i].attempt == job->attempt)
            return true;
    }
    return false;
}

static bool is_awaited(const struct lattice__server *server, const struct lattice__allocation *job)
{
    for (size_t i = 1; i < job->node_count; i++) {
        if (!has_passed(lattice__session_find(server, job->nodes[i]), job))
            return true;
    }
    return false;
}

void lattice__preflight_mark(struct lattice__session *session, PB(Assignments) *plan)
{
    const struct lattice__server *server = session->server;
    session->awaits_preflight = false;
    for (size_t i = 0; i < plan->n_assignments; i++) {
        PB(Assignment) *assignment = plan->assignments[i];
        const struct lattice__allocation *job =
            lattice__state_allocation(server->state, assignment->allocation);
        assignment->awaits_preflight = !assignment->stop && job &&
                                       job->attempt == assignment->attempt && job->node_count > 1 &&
                                       lattice__session_find(server, job->nodes[0]) == session &&
                                       is_awaited(server, job);
        session->awaits_preflight |= assignment->awaits_preflight;
    }
}

void lattice__preflight_release(struct lattice__session *session)
{
    struct lattice__server *server = session->server;
    const struct lattice__node *node = lattice__state_node(server->state, session->node);
    if (!node)
        return;
    LIST_FOR_EACH (occupant, &node->occupants, struct lattice__occupant, link) {
        const struct lattice__allocation *job =
            lattice__occupant_allocation(server->state, occupant);
        const struct lattice__session *first =
            job && job->node_count > 1 ? lattice__session_find(server, job->nodes[0]) : NULL;
        if (first && first->awaits_preflight && !is_awaited(server, job))
            lattice__session_on_node_changed(server, first->node);
    }
}

lattice_status lattice__preflight_on_passed(struct lattice__session *session,
                                            const PB(AttemptId) *passed, lattice_error *error)
{
    const struct lattice__node *node = lattice__state_node(session->server->state, session->node);
    if (!node || !lattice__node_occupant(node, passed->allocation, passed->attempt))
        return LATTICE_OK;
    size_t kept = 0;
    for (size_t i = 0; i < session->pass_count; i++) {
        struct lattice__pass pass = session->passes[i];
        if (pass.job != passed->allocation && lattice__node_occupant(node, pass.job, pass.attempt))
            session->passes[kept++] = pass;
    }
    session->pass_count = kept;
    if (!RESERVE(session->passes, session->pass_capacity, kept + 1))
        return lattice__fail_nomem(error);
    session->passes[session->pass_count++] =
        (struct lattice__pass){ passed->allocation, passed->attempt };
    lattice__preflight_release(session);
    return LATTICE_OK;
}
