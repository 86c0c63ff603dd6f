/* Serves NVSentinel's PlatformConnector, so that its monitors can report to this node's agent. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "service/agent/health/care.h"
#include "service/agent/health/nvsentinel.h"
#include "system/os/clock.h"

enum {
    LARGEST_REQUEST_BYTES = 4 << 20, /* As gRPC's own servers allow. */
    LOG_GAP_MS = 60000,
};

static bool is_in_group(const struct lattice__peer *peer, uint32_t group)
{
    for (size_t i = 0; i < peer->group_count; i++) {
        if (peer->groups[i] == group)
            return true;
    }
    return peer->gid == group;
}

/* A monitor in a pod may send Kubernetes' token for it, which means nothing here. */
static lattice_status admit(struct lattice__call *call, const char *token, int unix_fd,
                            lattice_error *error)
{
    (void)token;
    struct lattice__care *care = call->server->userdata;
    struct lattice__peer peer;
    TRY(lattice__socket_read_peer(unix_fd, &call->arena, &peer, error));
    if (peer.uid != 0 && peer.uid != geteuid() &&
        !(care->agent->config.health.socket_group && is_in_group(&peer, care->connector.group)))
        return lattice__fail(error, LATTICE_ERR_DENIED,
                             "Run the monitor as root, or in the agent's health.socket_group.",
                             "user %u may not report this node's health", peer.uid);
    if (!call->is_grpc)
        return lattice__fail(error, LATTICE_ERR_UNSUPPORTED, "Use `lattice health report`.",
                             "this socket takes only NVSentinel's gRPC call");
    return lattice__call_charge(call, peer.uid, error);
}

static bool is_this_node(const struct lattice__agent_config *config, const char *name)
{
    struct utsname host;
    if (!*name || lattice__nvsentinel_names(name, config->name) ||
        (uname(&host) == 0 && lattice__nvsentinel_names(name, host.nodename)))
        return true;
    for (const char **each = config->health.node_names; each && *each; each++) {
        if (strcasecmp(name, *each) == 0)
            return true;
    }
    return false;
}

/* To take it for ours would hold a healthy node. The sender's log may go unread, so the refusal
 * also shows among the node's monitors. */
static lattice_status refuse_stranger(struct lattice__care *care, const lattice_health_event *event,
                                      lattice_error *error)
{
    struct lattice__care_connector *connector = &care->connector;
    lattice__describe(error, LATTICE_ERR_DENIED, "",
                      "%.50s sent an event about \"%.80s\" to %.40s; if they are one node, add the "
                      "name to health.node_names",
                      *event->agent ? event->agent : "a monitor", event->node,
                      care->agent->config.name);
    lattice__text_format(connector->refusal, sizeof(connector->refusal), "%s", error->message);
    uint64_t now_ms = lattice__monotonic_ms();
    if (!connector->logged_ms || now_ms - connector->logged_ms >= LOG_GAP_MS) {
        connector->logged_ms = now_ms;
        lattice__log(care->log, LATTICE_LOG_WARNING, "refused: %s", connector->refusal);
    }
    lattice__care_wake(care);
    return LATTICE_ERR_DENIED;
}

/* One bad event fails its whole batch, as it does in NVSentinel. */
static lattice_status check_batch(struct lattice__care *care, const Datamodels__HealthEvents *batch,
                                  lattice_error *error)
{
    for (size_t i = 0; i < batch->n_events; i++) {
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        lattice_health_event event;
        lattice_status status = lattice__nvsentinel_read(&arena, batch->events[i], &event, error);
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "event %zu", i + 1);
            return status;
        }
        if (!is_this_node(&care->agent->config, event.node))
            return refuse_stranger(care, &event, error);
    }
    return LATTICE_OK;
}

static lattice_status take_batch(struct lattice__call *call, lattice_error *error)
{
    struct lattice__care *care = call->server->userdata;
    const Datamodels__HealthEvents *batch = call->request;
    uint64_t *ticket = call->userdata = lattice__arena_calloc(&call->arena, 1, sizeof(*ticket));
    if (!ticket)
        return lattice__fail_nomem(error);
    TRY(check_batch(care, batch, error));
    for (size_t i = 0; i < batch->n_events; i++) {
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        lattice_health_event event;
        if (lattice__nvsentinel_read(&arena, batch->events[i], &event, error) != LATTICE_OK ||
            lattice__care_events_add(care, &event, error) != LATTICE_OK)
            return error->status = LATTICE_ERR_UNAVAILABLE; /* Which its monitors try again. */
    }
    *ticket = batch->n_events ? care->events.outbox.added_count : 0;
    lattice__list_append(&care->connector.calls, &call->link);
    lattice__care_wake(care);
    return LATTICE_OK;
}

void lattice__care_connector_step(struct lattice__care *care)
{
    const struct lattice__care_events *events = &care->events;
    LIST_FOR_EACH (call, &care->connector.calls, struct lattice__call, link) {
        if (lattice__care_events_are_safe(care, *(uint64_t *)call->userdata)) {
            lattice__call_reply(call, &(Datamodels__Empty)DATAMODELS__EMPTY__INIT);
        } else if (events->failure.status && !events->is_writing && !events->outbox.is_connected) {
            lattice_error failure;
            lattice__describe(&failure, LATTICE_ERR_UNAVAILABLE, "Send it again.",
                              "no server answers, and the agent %s", events->failure.message);
            lattice__call_end(call, &failure);
        }
    }
}

/* Others may not even connect, and so cannot use up its connections. */
static lattice_status restrict_socket(struct lattice__care *care, const char *path,
                                      lattice_error *error)
{
    const char *group = care->agent->config.health.socket_group;
    if (group && chown(path, (uid_t)-1, care->connector.group) != 0)
        return lattice__fail_errno(error, errno, "Choose a group that the agent's user is in.",
                                   "cannot give %s to the group %s", path, group);
    if (chmod(path, group ? 0660 : 0600) != 0)
        return lattice__fail_errno(error, errno, "", "cannot restrict %s", path);
    return LATTICE_OK;
}

lattice_status lattice__care_connector_open(struct lattice__care *care, lattice_error *error)
{
    static const struct lattice__method methods[] = {
        { &datamodels__platform_connector__descriptor, "HealthEventOccurredV1",
          .handle = take_batch, .is_lenient = true },
        { NULL },
    };
    struct lattice__agent *agent = care->agent;
    struct lattice__care_connector *connector = &care->connector;
    const char *given = agent->config.health.socket, *group = agent->config.health.socket_group;
    if (given && strcmp(given, "off") == 0)
        return LATTICE_OK;
    const char *path = given ? lattice__care_expand(care, given)
                             : lattice__arena_format(&agent->service.arena, "%s/health.sock",
                                                     agent->config.spool_dir);
    if (!path)
        return lattice__fail_nomem(error);
    if (group)
        TRY(lattice__group_id(group, &connector->group, error));
    connector->server = (struct lattice__rpc_server){
        .methods = methods,
        .message_limit_bytes = LARGEST_REQUEST_BYTES,
        .admit = admit,
        .userdata = care,
    };
    lattice__rpc_open(&connector->server, &agent->network);
    const char *endpoint;
    lattice_error cause;
    if (lattice__service_listen_unix(&agent->service, &connector->server.http, path, &endpoint,
                                     &cause) == LATTICE_OK)
        return restrict_socket(care, path, error);
    if (given)
        return lattice__error_copy(error, &cause);
    /* Nobody has asked for this one, and a node whose disk is full must still start to say so. */
    lattice__text_format(connector->refusal, sizeof(connector->refusal), "%s", cause.message);
    lattice__log(care->log, LATTICE_LOG_WARNING, "other monitors cannot report: %s", cause.message);
    return LATTICE_OK;
}

void lattice__care_connector_close(struct lattice__care *care)
{
    lattice__rpc_close(&care->connector.server);
}
