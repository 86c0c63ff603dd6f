#include <stdlib.h>
#include <string.h>

#include <lattice/forward.h>

#include "cli.h"

/* "[LOCAL:]PORT" */
static void read_ports(const struct cli *cli, const char *text, lattice_forward_options *options)
{
    const char *colon = strchr(text, ':');
    options->port = colon ? colon + 1 : text;
    if (!colon) {
        options->flags |= LATTICE_FORWARD_SAME_PORT;
        return;
    }
    if (strchr(options->port, ':'))
        die_of_usage(cli, "give [LOCAL:]PORT, and an address to listen on with --address");
    char *local = checked(strndup(text, (size_t)(colon - text)));
    options->local_port = (uint32_t)read_number(cli, "the local port", local, UINT16_MAX);
    free(local);
}

static void announce(const struct cli *cli, uint64_t id, const lattice_forward *forward,
                     const lattice_forward_options *options)
{
    const char *address = lattice_forward_get_address(forward);
    const char *protocol = lattice_forward_get_protocol(forward);
    uint32_t port = lattice_forward_get_job_port(forward);
    uint32_t local_port = lattice_forward_get_port(forward);
    json_t *document = checked(json_pack("{sI sI ss ss sI}", "id", (json_int_t)id, "port",
                                         (json_int_t)port, "protocol", protocol, "address", address,
                                         "local_port", (json_int_t)local_port));
    if (!print_document(cli, document)) {
        bool is_web = strncmp(protocol, "http", strlen("http")) == 0;
        printf("Forwarding %s%s%s to port %u of job %llu", is_web ? protocol : "",
               is_web ? "://" : "", address, port, (unsigned long long)id);
        if ((options->flags & LATTICE_FORWARD_SAME_PORT) && local_port != port)
            printf(" (%u cannot be had here)", port);
        puts(". Ctrl-C ends it.");
    }
    json_decref(document);
    fflush(stdout);
}

static int forward_port(struct cli *cli)
{
    expect_operands(cli, 2, 2);
    lattice_forward_options options = {
        sizeof(options),
        .node = option(cli, "node"),
        .address = option(cli, "address"),
        .flags = option(cli, "anyone") ? LATTICE_FORWARD_ANYONE : 0,
    };
    read_ports(cli, cli->operands[1], &options);
    uint64_t id = resolve_job_id(cli, cli->operands[0]);
    lattice_forward *forward;
    lattice_error error;
    if (lattice_forward_new(client_of(cli), id, &options, &forward, &error) != LATTICE_OK)
        die(&error);
    announce(cli, id, forward, &options);
    lattice_status status = lattice_forward_wait(forward, 0, &error);
    lattice_forward_free(forward);
    return status == LATTICE_OK ? EXIT_SUCCESS : print_error(&error);
}

static const struct cli_option options[] = {
    { "node", 0, "NODE", "which of the job's nodes; by default its first" },
    { "address", 0, "IP", "listen there, in place of 127.0.0.1" },
    { "anyone", 0, NULL, "let other users and hosts connect, as you" },
    { NULL },
};

const struct command forward_commands[] = {
    { "forward", "ID [LOCAL:]PORT", "Reach a port of a job from this host", forward_port, options,
      "  lattice forward 42 8888\n"
      "  lattice forward 42 9000:8888 --node n2\n"
      "  lattice forward 42 0:notebook\n" },
    { NULL },
};
