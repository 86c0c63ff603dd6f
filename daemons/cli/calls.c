#include <stdlib.h>

#include "cli.h"

lattice_client *client_of(struct cli *cli)
{
    if (cli->client)
        return cli->client;
    lattice_client_options options = {
        .size = sizeof(options),
        .endpoint = option(cli, "endpoint"),
        .config_path = option(cli, "config"),
        .timeout_ms = cli->timeout_ms,
        .log = log_to_stderr,
        .log_userdata = cli,
    };
    lattice_error error;
    if (lattice_client_new(&options, &cli->client, &error) != LATTICE_OK)
        die(&error);
    if (option(cli, "verbose"))
        log_to_stderr(LATTICE_LOG_DEBUG, lattice_client_get_setting(cli->client, "api_url"), cli);
    return cli->client;
}

json_t *try_call(struct cli *cli, const char *method, json_t *request)
{
    lattice_client *client = client_of(cli);
    char *request_text = request ? checked(json_dumps(request, JSON_COMPACT)) : NULL, *reply_text;
    json_decref(request);
    lattice_error error;
    lattice_status status = lattice_client_call(client, method, request_text, &reply_text, &error);
    free(request_text);
    if (status == LATTICE_ERR_UNAVAILABLE || status == LATTICE_ERR_UNAUTHENTICATED)
        die(&error);
    if (status != LATTICE_OK) {
        print_error(&error);
        return NULL;
    }
    json_t *reply = checked(json_loads(reply_text, 0, NULL));
    lattice_free(reply_text);
    return reply;
}

json_t *call(struct cli *cli, const char *method, json_t *request)
{
    json_t *reply = try_call(cli, method, request);
    if (!reply)
        exit(EXIT_FAILURE);
    return reply;
}

json_t *next_page(struct cli *cli, const char *method, json_t *request, const char *key)
{
    if (member(request, "page_token") && !*text_of(request, "page_token")) {
        json_decref(request);
        return NULL;
    }
    json_t *page = call(cli, method, json_incref(request)), *items = json_incref(member(page, key));
    if (json_object_set(request, "page_token", member(page, "next_page_token")) != 0)
        checked(NULL);
    json_decref(page);
    return items;
}

json_t *call_for_all(struct cli *cli, const char *method, json_t *request, const char *key)
{
    json_t *items = checked(json_array());
    for (json_t *page; (page = next_page(cli, method, request, key)); json_decref(page)) {
        if (json_array_extend(items, page) != 0)
            checked(NULL);
    }
    return items;
}
