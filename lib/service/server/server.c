#include <libgen.h>

#include "service/server/caller.h"
#include "system/os/file.h"

static void close_server(lattice_service *service)
{
    struct lattice__server *server = CONTAINER_OF(service, struct lattice__server, service);
    server->is_serving = false;
    lattice__rpc_close(&server->rpc);
    lattice__control_close(server);
    lattice_quorum_free(server->quorum);
    lattice_state_free(server->state);
    lattice__accounts_clear(&server->accounts);
    lattice__map_clear(&server->sessions);
    lattice__map_clear(&server->followers);
}

/* The limits bind every replica alike, so they travel as a command. */
static lattice_status commit_limits(struct lattice__server *server, lattice_error *error)
{
    PB(Limits) limits = PB_INIT(LIMITS);
    limits.live_allocations = server->config.live_allocations;
    limits.finished_allocations = server->config.finished_allocations;
    limits.stored_bytes = server->config.stored_bytes;
    PB(Limits) in_force = lattice__state_limits(server->state);
    if (lattice__message_equal(&limits, &in_force))
        return LATTICE_OK;

    PB(Command) command = PB_COMMAND(SET_LIMITS, .set_limits = &limits);
    lattice_command packed;
    TRY(lattice__command_pack(&command, &packed, error));
    lattice_status status = lattice_quorum_commit(server->quorum, &packed, NULL, error);
    lattice_free(packed.data);
    return status;
}

static lattice_status open_state(struct lattice__server *server, lattice_error *error)
{
    server->network.loop = &server->service.loop;
    lattice_state_options state = { sizeof(state), lattice__control_on_event, server };
    TRY(lattice_state_new(&state, &server->state, error));
    TRY(lattice__directory_make(server->config.data_dir, 0700, error));
    lattice_quorum_options quorum = {
        .size = sizeof(quorum),
        .directory =
            lattice__arena_format(&server->service.arena, "%s/raft", server->config.data_dir),
        .state = server->state,
        .snapshot_entries = server->config.snapshot_entries,
        .log = server->service.log.write,
        .log_userdata = server->service.log.userdata,
    };
    if (!quorum.directory)
        return lattice__fail_nomem(error);
    TRY(lattice__quorum_new(&(struct lattice__quorum_host){ &server->network }, &quorum,
                            &server->quorum, error));
    return commit_limits(server, error);
}

static lattice_status listen_on(struct lattice__server *server, const char *text,
                                const char **chosen, lattice_error *error)
{
    struct lattice__endpoint endpoint;
    if (!text)
        return lattice__fail_nomem(error);
    TRY(lattice__endpoint_parse(text, &endpoint, error));
    TRY(lattice__http_listen(&server->rpc.http, &endpoint, error));
    lattice__log(&server->service.log, LATTICE_LOG_INFO, "listening on %s", endpoint.text);
    *chosen = lattice__arena_strdup(&server->service.arena, endpoint.text);
    return *chosen ? LATTICE_OK : lattice__fail_nomem(error);
}

static lattice_status open_api(struct lattice__server *server, lattice_error *error)
{
    struct lattice__arena *arena = &server->service.arena;
    server->rpc = (struct lattice__rpc_server){
        .methods = lattice__methods,
        .message_limit_bytes = server->config.message_bytes,
        .admit = lattice__caller_admit,
        .userdata = server,
    };
    server->network.loop = &server->service.loop;
    lattice__rpc_open(&server->rpc, &server->network);
    if (*server->config.listen)
        TRY(listen_on(server, server->config.listen, &server->http_endpoint, error));

    char *path = lattice__arena_strdup(arena, server->config.socket);
    if (!path)
        return lattice__fail_nomem(error);
    TRY(lattice__directory_make(dirname(path), 0755, error));
    return listen_on(server, lattice__arena_format(arena, "unix:%s", server->config.socket),
                     &(const char *){ NULL }, error);
}

lattice_status lattice_server_new(const lattice_service_options *options, lattice_service **out,
                                  lattice_error *error)
{
    struct lattice__server *server = lattice__calloc(1, sizeof(*server));
    if (!server)
        return lattice__fail_nomem(error);
    OWNED(lattice_service_free) lattice_service *service = &server->service;
    service->close = close_server;
    server->config = lattice__server_defaults;
    TRY(lattice__service_open(service, options, lattice__server_settings, &server->config, error));
    TRY(lattice__server_config_check(&server->config, error));
    TRY(open_state(server, error));
    TRY(lattice__callers_open(server, error));
    TRY(lattice__control_open(server, error));
    TRY(open_api(server, error));

    const struct lattice__records *records = server->state->records;
    lattice__log(&service->log, LATTICE_LOG_INFO,
                 "release %s is serving %zu nodes and %zu live jobs", lattice_version(),
                 records->nodes_by_name.count,
                 (size_t)(records->allocations_by_id.count - records->finished_count));
    server->is_serving = true;
    server->start_ms = lattice__monotonic_ms();
    *out = MOVE(service);
    return LATTICE_OK;
}
