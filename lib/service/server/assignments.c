/* Tells a node everything that should be on it. It follows from the state alone, so it can be sent
 * at any time and any number of times. */
#include <string.h>

#include "core/control/launch.h"
#include "service/server/session.h"

enum {
    EPOCH = 1
};

static PB(Launch) describe_launch(struct lattice__session *session, struct lattice__arena *arena,
                                  const struct lattice__allocation *job)
{
    struct lattice__server *server = session->server;
    PB(Launch) launch = PB_INIT(LAUNCH);
    launch.identity = job->submission->owner;
    if (strcmp(job->nodes[0], session->node) != 0)
        return launch;

    struct lattice__launch_site site = { server->state, server->config.cluster_name };
    struct lattice__claims claims = {
        .subject = launch.identity->user,
        .uid = launch.identity->uid,
        .role = PB_ENUM(ROLE, JOB),
        .job = job->id,
        .attempt = job->attempt,
    };
    launch = lattice__launch_describe(&site, arena, job);
    launch.token = lattice__token_sign(&server->key, arena, &claims);
    return launch;
}

lattice_status lattice__session_assign(struct lattice__session *session, lattice_error *error)
{
    const lattice_state *state = session->server->state;
    struct lattice__node *node;
    TRY(lattice__state_find_node(state, session->node, &node, error));
    const struct lattice__allocation *job = lattice__node_allocation(state, node);
    OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };

    PB(Launch) launch;
    PB(Assignment) assignment = PB_INIT(ASSIGNMENT), *list = &assignment;
    assignment.allocation = node->owner;
    assignment.attempt = node->owner_attempt;
    assignment.stop = !job || job->cause;
    if (!assignment.stop &&
        (session->launched_id != job->id || session->launched_attempt != job->attempt)) {
        launch = describe_launch(session, &arena, job);
        assignment.launch = &launch;
        session->launched_id = job->id;
        session->launched_attempt = job->attempt;
    }
    if (arena.failed)
        return lattice__fail_nomem(error);

    PB(Assignments) assignments = PB_INIT(ASSIGNMENTS);
    assignments.epoch = EPOCH;
    assignments.index = lattice__quorum_get_progress(session->server->quorum).applied_index;
    assignments.assignments = &list;
    assignments.n_assignments = node->owner != 0;
    PB(ServerMessage) message = PB_TO_AGENT(ASSIGNMENTS, .assignments = &assignments);
    lattice__call_send(session->call, &message);
    return LATTICE_OK;
}
