/* The file `env`, which a shell reads to use the cluster. */
#include <string.h>

#include "service/client/client.h"
#include "service/cluster/cluster.h"
#include "system/net/socket.h"
#include "system/os/clock.h"

#define ENDPOINT_LINE "export LATTICE_ENDPOINT="

enum {
    TOKEN_LIFETIME_SECONDS = 365 * 24 * 60 * 60,
    PORT_WAIT_MS = 3000,
};

lattice_status lattice__cluster_check_env(const struct lattice__cluster *cluster,
                                          lattice_error *error)
{
    struct lattice__path path = lattice__path_join(cluster->directory.text, "env");
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice_status status = lattice__file_read(path.text, 1 << 16, &text, NULL);
    if (status == LATTICE_ERR_NOT_FOUND ||
        (status == LATTICE_OK && strstr(text.data, ENDPOINT_LINE)))
        return LATTICE_OK;
    return lattice__fail(error, LATTICE_ERR_EXISTS, "Give the cluster a directory of its own.",
                         "%s is not a cluster's, and would be overwritten", path.text);
}

const char *lattice__cluster_choose_address(struct lattice__cluster *cluster)
{
    static const char any_port[] = "127.0.0.1:0";
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__file_read(lattice__path_join(cluster->directory.text, "env").text, 1 << 16, &text,
                       NULL);
    char *address = text.data ? strstr(text.data, ENDPOINT_LINE "http://") : NULL;
    if (!address)
        return any_port;
    address += strlen(ENDPOINT_LINE);
    address[strcspn(address, "\n")] = '\0';

    struct lattice__endpoint endpoint;
    if (lattice__endpoint_parse(address, &endpoint, NULL) != LATTICE_OK)
        return any_port;
    /* A server that was just killed keeps its port until it is quite gone. */
    for (uint64_t end_ms = lattice__monotonic_ms() + PORT_WAIT_MS; lattice__monotonic_ms() < end_ms;
         lattice__sleep_ms(5)) {
        OWNED(close) int probe = -1;
        if (lattice__socket_listen(&endpoint, NULL, &probe, NULL) == LATTICE_OK)
            return lattice__arena_strdup(&cluster->arena, address);
    }
    lattice__log(&cluster->log, LATTICE_LOG_WARNING,
                 "%s is taken, so the endpoint changes: read %s/env again", address,
                 cluster->directory.text);
    return any_port;
}

lattice_status lattice__cluster_write_env(const struct lattice__cluster *cluster,
                                          lattice_client *client, lattice_error *error)
{
    OWNED(lattice__message_free) PB(Caller) *caller = NULL;
    TRY(lattice__client_ask(client, "GetCaller", &(PB(Empty))PB_INIT(EMPTY), &caller, error));
    PB(CreateTokenRequest) request = PB_INIT(CREATE_TOKEN_REQUEST);
    request.role = PB_ENUM(ROLE, ADMIN);
    request.lifetime_seconds = TOKEN_LIFETIME_SECONDS;
    OWNED(lattice__message_free) PB(Token) *token = NULL;
    TRY(lattice__client_ask(client, "CreateToken", &request, &token, error));

    OWNED(lattice_free)
    char *text = lattice__format(ENDPOINT_LINE "%s\nexport LATTICE_TOKEN=%s\n",
                                 caller->http_endpoint, token->token);
    if (!text)
        return lattice__fail_nomem(error);
    return lattice__file_replace(lattice__path_join(cluster->directory.text, "env").text, text,
                                 strlen(text), 0600, false, error);
}
