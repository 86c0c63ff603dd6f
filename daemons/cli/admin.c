/* Tenants and tokens. */
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static json_t *format_quota(const json_t *nodes)
{
    return json_integer_value(nodes) ? format_plain(nodes) : json_string("no limit");
}

static const struct column tenant_columns[] = {
    { "TENANT", "name" },
    { "MAX NODES", "max_nodes", format_quota },
    { "NODES IN USE", "nodes_in_use" },
    { "LIVE JOBS", "live_allocations" },
    { NULL },
};

static const char *tenant_name(const struct cli *cli)
{
    int count = option(cli, "name") ? 0 : 1;
    expect_operands(cli, count, count);
    return count ? cli->operands[0] : option(cli, "name");
}

static int list_tenants(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    print_list(cli, tenant_columns,
               call_for_all(cli, "ListTenants", checked(json_object()), "tenants"));
    return EXIT_SUCCESS;
}

static int put_tenant(struct cli *cli)
{
    json_t *tenant = call(cli, cli->command->method,
                          checked(json_pack("{s:s s:s?}", "name", tenant_name(cli), "max_nodes",
                                            option(cli, "max-nodes"))));
    if (!option(cli, "quiet"))
        print_details(cli, tenant_columns, json_incref(tenant));
    json_decref(tenant);
    return EXIT_SUCCESS;
}

static int delete_tenant(struct cli *cli)
{
    json_decref(call(cli, "DeleteTenant", checked(json_pack("{s:s}", "name", tenant_name(cli)))));
    say(cli, "Deleted tenant %s", tenant_name(cli));
    return EXIT_SUCCESS;
}

static int make_token(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    if (option(cli, "lifetime") && !strpbrk(option(cli, "lifetime"), "123456789"))
        die_of_usage(cli, "--lifetime must be a duration above 0, such as 8h");
    json_t *token =
        call(cli, "CreateToken",
             checked(json_pack("{s:s? s:s? s:s?}", "subject", option(cli, "user"), "role",
                               option(cli, "role"), "lifetime", option(cli, "lifetime"))));
    /* $(lattice token) is the bare token, whatever the configuration's output_format. */
    if (!option(cli, "output") || !print_document(cli, token))
        puts(text_of(token, "token"));
    json_decref(token);
    return EXIT_SUCCESS;
}

static int whoami(struct cli *cli)
{
    static const struct column columns[] = {
        { "USER", "name" },
        { "UID", "uid" },
        { "ROLE", "role" },
        { "SERVER", "endpoint" },
        { "HTTP", "http_endpoint" },
        { "RELEASE", "server_version" },
        { NULL },
    };
    expect_operands(cli, 0, 0);
    json_t *caller = call(cli, "GetCaller", NULL);
    json_object_set_new(caller, "endpoint",
                        json_string(lattice_client_get_setting(cli->client, "api_url")));
    print_details(cli, columns, caller);
    return EXIT_SUCCESS;
}

static const struct cli_option tenant_options[] = {
    { "max-nodes", 0, "N", "the most nodes that its jobs may hold together; 0 for no limit" },
    { "name", 0, "NAME", "in place of the operand" },
    { NULL },
};

static const struct cli_option token_options[] = {
    { "user", 'u', "NAME", "for another Unix user (admins only)" },
    { "role", 0, "ROLE", "user (the default), operator or admin, up to your own" },
    { "lifetime", 0, "DURATION", "30d by default" },
    { NULL },
};

const struct command admin_commands[] = {
    { "admin tenant list", "", "Show tenants and their use of their quotas", list_tenants, NULL,
      "  lattice admin tenant list\n" },
    { "admin tenant create", "NAME", "Add a tenant", put_tenant, tenant_options,
      "  lattice admin tenant create physics --max-nodes 200\n", "CreateTenant" },
    { "admin tenant update", "NAME", "Change a tenant's quota; running jobs go on", put_tenant,
      tenant_options, "  lattice admin tenant update physics --max-nodes 250\n", "UpdateTenant" },
    { "admin tenant set-quota", "NAME", NULL, put_tenant, tenant_options, NULL, "UpdateTenant" },
    { "admin tenant delete", "NAME", "Remove a tenant that has no live jobs", delete_tenant,
      &tenant_options[1], "  lattice admin tenant delete physics\n" },
    { "token", "", "Make a token, for calls over HTTP", make_token, token_options,
      "  export LATTICE_TOKEN=$(lattice token --lifetime 8h)\n"
      "  lattice token --user nobody\n" },
    { "whoami", "", "Show which server answers, and who it takes you to be", whoami, NULL,
      "  lattice whoami\n" },
    { NULL },
};
