#include "service/cluster/cluster.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/options.h"
#include "service/client/client.h"
#include "system/os/clock.h"

enum {
    DEFAULT_NODES = 4,
    MOST_NODES = 1000,
    START_TIMEOUT_MS = 120000,
    LOOK_AGAIN_MS = 2,
};

DEFINE_OWNED(lattice_client, lattice_client_free)

static void close_cluster_at_exit(struct lattice__cluster *cluster)
{
    lattice__close_at_exit(&cluster->lock);
    lattice__arena_clear(&cluster->arena);
}

static lattice_status find_directory(const char *given, bool may_make, struct lattice__path *found,
                                     lattice_error *error)
{
    struct lattice__path usual = lattice__default_cluster_directory();
    const char *path = given ? given : usual.text;
    if (!*path)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Name one with --dir, or set HOME.",
                             "the cluster has no directory");
    if (may_make)
        TRY(lattice__directory_make(path, 0755, error));
    if (realpath(path, found->text) &&
        (may_make ||
         access(lattice__path_join(found->text, LATTICE__SERVER_CONFIG).text, F_OK) == 0))
        return LATTICE_OK;
    if (errno != ENOENT)
        return lattice__fail_errno(error, errno, "", "cannot use %s", path);
    return lattice__fail(error, LATTICE_ERR_NOT_FOUND,
                         given ? "Check the path." : "Name its directory with --dir.",
                         "there is no cluster in %s", path);
}

lattice_status lattice_cluster_dup_endpoint(const char *directory, char **endpoint,
                                            lattice_error *error)
{
    struct lattice__path found;
    TRY(find_directory(directory, false, &found, error));
    char *text = lattice__format("unix:%s/" LATTICE__CLUSTER_SOCKET, found.text);
    if (!text)
        return lattice__fail_nomem(error);
    *endpoint = text;
    return LATTICE_OK;
}

static struct lattice__daemon describe(struct lattice__cluster *cluster, const char *name,
                                       bool is_server)
{
    const char *directory = cluster->directory.text;
    return (struct lattice__daemon){
        .name = lattice__arena_strdup(&cluster->arena, name),
        .directory = lattice__arena_format(&cluster->arena, "%s/%s", directory, name),
        .mark = lattice__arena_format(&cluster->arena, "%s=%s/%s",
                                      is_server ? "data_dir" : "spool_dir", directory, name),
        .is_server = is_server,
    };
}

/* It has the nodes that have a log, and any more that are asked for. */
static lattice_status list_daemons(struct lattice__cluster *cluster, uint64_t wanted,
                                   lattice_error *error)
{
    char name[32];
    size_t count = 0;
    do
        snprintf(name, sizeof(name), "n%zu.log", ++count);
    while (access(lattice__path_join(cluster->directory.text, name).text, F_OK) == 0);
    size_t existing = count - 1;
    if (wanted && wanted < existing)
        lattice__log(&cluster->log, LATTICE_LOG_WARNING,
                     "the cluster keeps the %zu nodes that it has", existing);
    cluster->agent_count = wanted || existing ? GREATER(wanted, existing) : DEFAULT_NODES;

    cluster->server = describe(cluster, LATTICE__SERVER_NAME, true);
    cluster->agents =
        lattice__arena_calloc(&cluster->arena, cluster->agent_count, sizeof(*cluster->agents));
    for (size_t i = 0; cluster->agents && i < cluster->agent_count; i++) {
        snprintf(name, sizeof(name), "n%zu", i + 1);
        cluster->agents[i] = describe(cluster, name, false);
    }
    return cluster->arena.failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

static lattice_status open_cluster(struct lattice__cluster *cluster,
                                   const lattice_cluster_options *options, bool is_starting,
                                   lattice_error *error)
{
    cluster->log = (struct lattice__log){ options->log, options->log_userdata };
    TRY(find_directory(options->directory, is_starting, &cluster->directory, error));

    TRY(lattice__directory_lock(cluster->directory.text, &cluster->lock, error));
    struct stat found;
    if (is_starting && stat(cluster->directory.text, &found) == 0 && (found.st_mode & S_IWOTH))
        lattice__log(&cluster->log, LATTICE_LOG_WARNING,
                     "anyone can write in %s, and so take the cluster over",
                     cluster->directory.text);
    return list_daemons(cluster, is_starting ? options->nodes : 0, error);
}

static lattice_status stop_agents(struct lattice__cluster *cluster, lattice_error *error)
{
    for (size_t i = 0; i < cluster->agent_count; i++)
        TRY(lattice__daemon_stop(&cluster->agents[i], error));
    return LATTICE_OK;
}

static lattice_status keep_running(struct lattice__cluster *cluster, struct lattice__daemon *daemon,
                                   const char *program_dir, lattice_error *error)
{
    if (lattice__daemon_is_running(daemon))
        return LATTICE_OK;
    if (daemon->child)
        return lattice__daemon_explain_exit(daemon, error);
    const char *value = daemon->is_server ? lattice__cluster_choose_address(cluster) : daemon->name;
    const char *setting = lattice__arena_format(
        &cluster->arena, "%s=%s", daemon->is_server ? "api.listen" : "name", value ? value : "");
    return lattice__daemon_start(cluster, daemon, program_dir, setting, error);
}

/* Fails with UNAVAILABLE or NOT_FOUND while it is too early to tell. */
static lattice_status ask_if_up(lattice_client *client, const struct lattice__daemon *daemon,
                                lattice_error *error)
{
    PB(Empty) nothing = PB_INIT(EMPTY);
    PB(GetNodeRequest) which = PB_INIT(GET_NODE_REQUEST);
    which.id = (char *)daemon->name;
    struct lattice__request request = { "GetNode", &which, .timeout_ms = client->timeout_ms,
                                        .is_impatient = true };
    if (daemon->is_server)
        request =
            (struct lattice__request){ "GetCaller", &nothing, .timeout_ms = client->timeout_ms,
                                       .is_impatient = true };
    OWNED(lattice__message_free) void *reply = NULL;
    TRY(lattice__client_last_reply(client, &request, &reply, error));

    const PB(Node) *node = reply;
    if (daemon->is_server ||
        (node->connected && (node->n_holds || node->state == PB_ENUM(NODE_STATE, READY))))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_UNAVAILABLE, "See its log in the cluster's directory.",
                         "the agent of %s has not reported", daemon->name);
}

static lattice_status bring_up(struct lattice__cluster *cluster, struct lattice__daemon *daemon,
                               const char *program_dir, lattice_client *client,
                               lattice_error *error)
{
    for (uint64_t end_ms = lattice__monotonic_ms() + START_TIMEOUT_MS;;
         lattice__sleep_ms(LOOK_AGAIN_MS)) {
        TRY(keep_running(cluster, &cluster->server, program_dir, error));
        TRY(keep_running(cluster, daemon, program_dir, error));
        lattice_error cause;
        lattice_status status = ask_if_up(client, daemon, &cause);
        if (status == LATTICE_OK)
            return LATTICE_OK;
        if ((status != LATTICE_ERR_UNAVAILABLE && status != LATTICE_ERR_NOT_FOUND) ||
            lattice__monotonic_ms() > end_ms)
            return lattice__error_copy(error, &cause);
    }
}

static lattice_status start_daemons(struct lattice__cluster *cluster, const char *program_dir,
                                    lattice_error *error)
{
    OWNED(lattice_free) char *endpoint = NULL;
    TRY(lattice_cluster_dup_endpoint(cluster->directory.text, &endpoint, error));
    OWNED(lattice_client_free) lattice_client *client = NULL;
    lattice_client_options options = { sizeof(options), endpoint, .token = "",
                                       .config_path = "/dev/null" };
    TRY(lattice_client_new(&options, &client, error));

    TRY(bring_up(cluster, &cluster->server, program_dir, client, error));
    /* One after another, since nodes are listed and given out in the order that they joined. */
    for (size_t i = 0; i < cluster->agent_count; i++)
        TRY(bring_up(cluster, &cluster->agents[i], program_dir, client, error));
    return lattice__cluster_write_env(cluster, client, error);
}

lattice_status lattice_cluster_up(const lattice_cluster_options *options, lattice_error *error)
{
    lattice_cluster_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    if (given.nodes > MOST_NODES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Each node is a process; ask for fewer.",
                             "a local cluster has at most %d nodes, not %" PRIu64, MOST_NODES,
                             given.nodes);
    OWNED(close_cluster) struct lattice__cluster cluster = { .lock = -1 };
    TRY(open_cluster(&cluster, &given, true, error));
    TRY(lattice__cluster_check_env(&cluster, error));

    bool is_server_changed, is_agent_changed;
    TRY(lattice__cluster_configure(&cluster, given.settings, &is_server_changed, &is_agent_changed,
                                   error));
    if (is_server_changed)
        TRY(lattice__daemon_stop(&cluster.server, error));
    if (is_agent_changed)
        TRY(stop_agents(&cluster, error));
    TRY(start_daemons(&cluster, given.program_dir, error));
    lattice__log(&cluster.log, LATTICE_LOG_INFO, "The cluster in %s is up, with %zu node%s.",
                 cluster.directory.text, cluster.agent_count, cluster.agent_count == 1 ? "" : "s");
    return LATTICE_OK;
}

lattice_status lattice_cluster_down(const lattice_cluster_options *options, lattice_error *error)
{
    lattice_cluster_options given;
    TRY(lattice__options_copy(&given, sizeof(given), options, error));
    OWNED(close_cluster) struct lattice__cluster cluster = { .lock = -1 };
    TRY(open_cluster(&cluster, &given, false, error));
    TRY(lattice__daemon_stop(&cluster.server, error));
    TRY(stop_agents(&cluster, error));
    unlink(lattice__path_join(cluster.directory.text, LATTICE__CLUSTER_SOCKET).text);
    TRY(lattice__cluster_stop_jobs(&cluster, error));
    lattice__log(&cluster.log, LATTICE_LOG_INFO, "The cluster in %s is down. Its data is kept.",
                 cluster.directory.text);
    return LATTICE_OK;
}
