#include "service/client/config.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "system/net/socket.h"
#include "system/os/config.h"

enum {
    LONGEST_TOKEN_BYTES = 16 << 10
};

#define AS(type, member) LATTICE__SETTING_##type, offsetof(struct lattice__client_config, member)

static const char *const formats[] = { "table", "wide", "json", "yaml", NULL };
static const struct lattice__setting table[] = {
    { "api_url", AS(TEXT, api_url) },
    { "endpoint", AS(TEXT, api_url) },
    { "token", AS(TEXT, token) },
    { "token_file", AS(TEXT, token_file) },
    { "default_tenant", AS(TEXT, default_tenant) },
    { "default_vcluster", AS(TEXT, default_vcluster) },
    { "default_uenv", AS(TEXT, default_uenv) },
    { "output_format", AS(TEXT, output_format), .choices = formats },
    { "color", AS(FLAG, color) },
    { NULL },
};

/* An empty variable counts as unset. */
static const char *variable_or(const char *name, const char *otherwise)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : otherwise;
}

static struct lattice__path user_path(const char *variable, const char *under_home,
                                      const char *name)
{
    const char *base = variable_or(variable, NULL), *home = variable_or("HOME", NULL);
    if (base && base[0] == '/')
        return lattice__path_join(base, name);
    return home ? lattice__path_join(lattice__path_join(home, under_home).text, name)
                : (struct lattice__path){ "" };
}

struct lattice__path lattice__default_cluster_directory(void)
{
    return user_path("XDG_STATE_HOME", ".local/state", "lattice/cluster");
}

static const char *default_endpoint(struct lattice__arena *arena)
{
    struct lattice__path directory = lattice__default_cluster_directory();
    struct lattice__path socket = lattice__path_join(directory.text, LATTICE__CLUSTER_SOCKET);
    bool has_cluster = *directory.text && access(socket.text, F_OK) == 0;
    return lattice__arena_format(arena, "unix:%s",
                                 has_cluster ? socket.text : LATTICE__SYSTEM_SOCKET);
}

static lattice_status settle_token(struct lattice__client_config *config,
                                   struct lattice__arena *arena, const char *given,
                                   lattice_error *error)
{
    const char *token = given ? given : variable_or("LATTICE_TOKEN", NULL);
    const char *file = variable_or("LATTICE_TOKEN_FILE", config->token ? NULL : config->token_file);
    OWNED(lattice__buffer_clear) struct lattice__buffer stored = { 0 };
    if (!token && file) {
        lattice_status status = lattice__file_read(file, LONGEST_TOKEN_BYTES, &stored, error);
        if (status != LATTICE_OK) {
            lattice__error_locate(error, "the token file");
            return status;
        }
        token = stored.data;
    }
    if (!token)
        token = config->token ? config->token : "";
    token += strncmp(token, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    token += strspn(token, " \t\r\n");
    config->token = lattice__arena_memdup(arena, token, strcspn(token, " \t\r\n"));
    return LATTICE_OK;
}

static void override(struct lattice__arena *arena, const char **setting, const char *value)
{
    if (value)
        *setting = lattice__arena_strdup(arena, value);
}

lattice_status lattice__client_config_load(struct lattice__client_config *config,
                                           struct lattice__arena *arena,
                                           const lattice_client_options *options,
                                           lattice_error *error)
{
    *config = (struct lattice__client_config){ .color = true };
    struct lattice__path usual = user_path("XDG_CONFIG_HOME", ".config", "lattice/config.yaml");
    const char *path = options->config_path;
    if (!path && access(usual.text, F_OK) == 0)
        path = usual.text;
    TRY(lattice__config_load(&(struct lattice__settings){ table, config, arena }, path, NULL,
                             error));

    const char *endpoint = options->endpoint;
    if (!endpoint)
        endpoint = variable_or("LATTICE_ENDPOINT", variable_or("LATTICE_API_URL", NULL));
    /* The file's token is for the file's server. */
    if (endpoint && config->api_url && strcmp(endpoint, config->api_url) != 0)
        config->token = config->token_file = NULL;
    override(arena, &config->api_url, endpoint);
    override(arena, &config->default_tenant, variable_or("LATTICE_TENANT", NULL));
    override(arena, &config->default_vcluster, variable_or("LATTICE_VCLUSTER", NULL));
    if (!config->api_url)
        config->api_url = default_endpoint(arena);
    TRY(settle_token(config, arena, options->token, error));
    return arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

const char *lattice__client_config_get(const struct lattice__client_config *config, const char *key)
{
    for (const struct lattice__setting *setting = table; setting->key; setting++) {
        const void *value = (const char *)config + setting->offset;
        if (strcmp(setting->key, key) != 0 || value == &config->token)
            continue;
        if (setting->type == LATTICE__SETTING_FLAG)
            return *(const bool *)value ? "true" : "false";
        return *(const char *const *)value;
    }
    return NULL;
}
