/* The file `env`, which a shell reads to use the cluster. */
#include <string.h>

#include "service/cluster/cluster.h"

#define ENDPOINT_LINE "export LATTICE_ENDPOINT="
#define ENDPOINTS_LINE "export LATTICE_ENDPOINTS="

enum {
    TOKEN_LIFETIME_SECONDS = 365 * 24 * 60 * 60,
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

const char *lattice__cluster_recall_url(struct lattice__cluster *cluster, uint32_t member)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
    lattice__file_read(lattice__path_join(cluster->directory.text, "env").text, 1 << 16, &text,
                       NULL);
    char *urls = text.data ? strstr(text.data, ENDPOINTS_LINE) : NULL, *url = NULL;
    if (!urls)
        return NULL;
    urls += strlen(ENDPOINTS_LINE);
    urls[strcspn(urls, "\r\n")] = '\0';
    for (uint32_t i = 0; i < member; i++)
        url = strsep(&urls, ",");
    return url ? lattice__arena_strdup(&cluster->arena, url) : NULL;
}

static lattice_status add_url(struct lattice__cluster *cluster, uint32_t member,
                              struct lattice__buffer *urls, lattice_error *error)
{
    OWNED(lattice_client_free) lattice_client *client = NULL;
    OWNED(lattice__message_free) PB(Caller) *caller = NULL;
    TRY(lattice__cluster_connect(cluster, member, &client, error));
    TRY(lattice__client_ask(client, "GetCaller", &(PB(Empty))PB_INIT(EMPTY), &caller, error));
    lattice__buffer_format(urls, "%s%s", urls->size ? "," : "", caller->http_endpoint);
    return urls->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice__cluster_write_env(struct lattice__cluster *cluster, lattice_client *client,
                                          lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer urls = { 0 };
    for (uint32_t member = 1; member <= cluster->server_count; member++)
        TRY(add_url(cluster, member, &urls, error));
    PB(CreateTokenRequest) request = PB_INIT(CREATE_TOKEN_REQUEST);
    request.role = PB_ENUM(ROLE, ADMIN);
    request.lifetime_seconds = TOKEN_LIFETIME_SECONDS;
    OWNED(lattice__message_free) PB(Token) *token = NULL;
    TRY(lattice__client_ask(client, "CreateToken", &request, &token, error));

    const char *all = lattice__text_field(urls.data);
    OWNED(lattice_free)
    char *text =
        lattice__format(ENDPOINT_LINE "%.*s\n" ENDPOINTS_LINE "%s\nexport LATTICE_TOKEN=%s\n",
                        (int)strcspn(all, ","), all, all, token->token);
    if (!text)
        return lattice__fail_nomem(error);
    return lattice__file_replace(lattice__path_join(cluster->directory.text, "env").text, text,
                                 strlen(text), 0600, false, error);
}
