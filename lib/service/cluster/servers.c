/* A local cluster's servers: their ports, their certificates and their quorum. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <lattice/pki.h>

#include "service/cluster/cluster.h"
#include "system/net/socket.h"
#include "system/os/clock.h"
#include "system/os/random.h"

#define ANY_PORT "127.0.0.1:0"

enum {
    PORT_WAIT_MS = 3000,
    /* Below those that the kernel gives to outgoing connections, so they are still free after a
     * restart. */
    FIRST_HTTP_PORT = 10000,
    FIRST_QUORUM_PORT = 21000,
    PORTS = 11000,
    PORT_TRIES = 100,
};

#define CERTIFICATE_LIFETIME_MS (3600 * DAY_MS)

lattice_status lattice__cluster_connect(struct lattice__cluster *cluster, uint32_t member,
                                        lattice_client **client, lattice_error *error)
{
    const char *endpoint =
        member ? lattice__arena_format(&cluster->arena, "unix:%s.sock",
                                       cluster->servers[member - 1].directory)
               : lattice__cluster_endpoints(&cluster->arena, cluster->directory.text,
                                            cluster->server_count);
    lattice_client_options options = { sizeof(options), endpoint, .token = "",
                                       .config_path = "/dev/null" };
    return endpoint ? lattice_client_new(&options, client, error) : lattice__fail_nomem(error);
}

/* A server that was just killed keeps its port until it is quite gone. */
static bool comes_free(const char *address, uint64_t wait_ms)
{
    struct lattice__endpoint endpoint;
    if (lattice__endpoint_parse(address, &endpoint, NULL) != LATTICE_OK)
        return false;
    for (uint64_t end_ms = lattice__monotonic_ms() + wait_ms;; lattice__sleep_ms(5)) {
        OWNED(close) int probe = -1;
        if (lattice__socket_listen(&endpoint, NULL, &probe, NULL) == LATTICE_OK)
            return true;
        if (lattice__monotonic_ms() >= end_ms)
            return false;
    }
}

struct address {
    char text[64];
};

static lattice_status find_free_address(const struct lattice__daemon *server, int first_port,
                                        struct address *address, lattice_error *error)
{
    for (int i = 0; i < PORT_TRIES; i++) {
        uint16_t random;
        TRY(lattice__random_bytes(&random, sizeof(random), error));
        snprintf(address->text, sizeof(address->text), "127.0.0.1:%d", first_port + random % PORTS);
        if (comes_free(address->text, 0))
            return LATTICE_OK;
    }
    return lattice__fail(error, LATTICE_ERR_SYSTEM, "Check that the loopback interface is up.",
                         "found no free port for %s", server->name);
}

static lattice_status choose_http_address(struct lattice__cluster *cluster,
                                          const struct lattice__daemon *server,
                                          struct address *address, lattice_error *error)
{
    const char *url = lattice__cluster_recall_url(cluster, server->member);
    snprintf(address->text, sizeof(address->text), "%s", url ? url : "");
    if (comes_free(address->text, PORT_WAIT_MS))
        return LATTICE_OK;
    if (url)
        lattice__log(&cluster->log, LATTICE_LOG_WARNING,
                     "%s is taken, so the endpoint changes: read %s/env again", url,
                     cluster->directory.text);
    return find_free_address(server, FIRST_HTTP_PORT, address, error);
}

static struct lattice__path address_file(const struct lattice__daemon *server)
{
    struct lattice__path path;
    snprintf(path.text, sizeof(path.text), "%s.address", server->directory);
    return path;
}

static struct address recall_quorum_address(const struct lattice__daemon *server)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    struct address address = { "" };
    if (lattice__file_read(address_file(server).text, sizeof(address.text) - 1, &text, NULL) ==
        LATTICE_OK)
        memcpy(address.text, text.data, strcspn(text.data, "\r\n"));
    return address;
}

static lattice_status choose_quorum_address(const struct lattice__daemon *server,
                                            struct address *address, lattice_error *error)
{
    *address = recall_quorum_address(server);
    if (comes_free(address->text, PORT_WAIT_MS))
        return LATTICE_OK;
    TRY(find_free_address(server, FIRST_QUORUM_PORT, address, error));
    return lattice__file_replace(address_file(server).text, address->text, strlen(address->text),
                                 0644, true, error);
}

static lattice_status certify(const char *pki, const char *certificate, uint32_t member,
                              lattice_error *error)
{
    if (access(lattice__path_join(pki, "ca.crt").text, F_OK) != 0)
        TRY(lattice_pki_create(pki, 0, error));
    char name[16];
    snprintf(name, sizeof(name), "%u", member);
    lattice_certificate_options options = { sizeof(options), name,
                                            (const char *[]){ "127.0.0.1", "localhost", NULL },
                                            CERTIFICATE_LIFETIME_MS, LATTICE_HOLDER_MEMBER };
    return access(certificate, F_OK) == 0 ? LATTICE_OK : lattice_pki_issue(pki, &options, error);
}

static bool has_any_data(const struct lattice__cluster *cluster)
{
    for (size_t i = 0; i < cluster->server_count; i++) {
        if (access(lattice__path_join(cluster->servers[i].directory, "raft/joined").text, F_OK) ==
            0)
            return true;
    }
    return false;
}

static lattice_status add_quorum_settings(struct lattice__cluster *cluster,
                                          const struct lattice__daemon *server,
                                          const char **settings, lattice_error *error)
{
    struct lattice__arena *arena = &cluster->arena;
    struct lattice__path pki = lattice__path_join(cluster->directory.text, "pki");
    const char *certificate =
        lattice__arena_format(arena, "%s/member-%u.crt", pki.text, server->member);
    struct address address;
    if (!certificate)
        return lattice__fail_nomem(error);
    TRY(certify(pki.text, certificate, server->member, error));
    TRY(choose_quorum_address(server, &address, error));
    *settings++ = "api.tls_listen=" ANY_PORT;
    *settings++ = lattice__arena_format(arena, "quorum.listen=%s", address.text);
    *settings++ = lattice__arena_format(arena, "tls.ca=%s/ca.crt", pki.text);
    *settings++ = lattice__arena_format(arena, "tls.cert=%s", certificate);
    *settings++ =
        lattice__arena_format(arena, "tls.key=%s/member-%u.key", pki.text, server->member);
    if (server->member == 1 && !has_any_data(cluster))
        *settings = "quorum.bootstrap=true";
    return LATTICE_OK;
}

lattice_status lattice__server_start(struct lattice__cluster *cluster,
                                     struct lattice__daemon *server, lattice_error *error)
{
    struct address http;
    TRY(choose_http_address(cluster, server, &http, error));
    const char *settings[LATTICE__MOST_DAEMON_SETTINGS + 1] = {
        lattice__arena_format(&cluster->arena, "api.socket=%s.sock", server->directory),
        lattice__arena_format(&cluster->arena, "api.listen=%s", http.text),
    };
    if (cluster->server_count > 1)
        TRY(add_quorum_settings(cluster, server, &settings[2], error));
    return lattice__daemon_start(cluster, server, settings, error);
}

static lattice_status enrol(lattice_client *client, const struct lattice__daemon *server,
                            const PB(RaftStatus) *status, lattice_error *error)
{
    size_t listed = 0;
    bool votes = false, is_reachable = true;
    for (size_t i = 0; i < status->n_members; i++) {
        const PB(Member) *member = status->members[i];
        if (member->id == server->member) {
            listed++;
            votes = member->role != PB_ENUM(MEMBER_ROLE, STANDBY);
            is_reachable &= member->reachable != 0;
        }
    }
    if (listed > 1 || !is_reachable)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE,
                             "See its log in the cluster's directory.",
                             "%s has not rejoined the others", server->name);
    if (votes)
        return LATTICE_OK;

    struct address address = recall_quorum_address(server);
    PB(MemberRequest) request = PB_INIT(MEMBER_REQUEST);
    request.id = server->member;
    request.address = address.text;
    OWNED(lattice__message_free) void *reply = NULL;
    return lattice__client_ask(client, "PromoteMember", &request, &reply, error);
}

lattice_status lattice__servers_enrol(struct lattice__cluster *cluster, lattice_client *client,
                                      lattice_error *error)
{
    PB(RaftStatusRequest) question = PB_INIT(RAFT_STATUS_REQUEST);
    struct lattice__request request = { "GetRaftStatus", &question,
                                        .timeout_ms = client->timeout_ms, .is_impatient = true };
    OWNED(lattice__message_free) PB(RaftStatus) *status = NULL;
    TRY(lattice__client_last_reply(client, &request, &status, error));
    if (!status->leader_id || status->leader_id != status->id) {
        /* One that waits to be added knows of no leader, so the next is asked. */
        lattice__client_move_on(client);
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE,
                             "See their logs in the cluster's directory.",
                             "the servers have no leader");
    }
    for (size_t i = 0; i < cluster->server_count; i++)
        TRY(enrol(client, &cluster->servers[i], status, error));
    return LATTICE_OK;
}
