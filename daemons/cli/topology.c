#include <stdlib.h>

#include "admin.h"

lattice_topology *read_topology(struct cli *cli, const char *path)
{
    size_t size;
    char *text = read_whole_file(path, "a topology", &size);
    lattice_topology *topology;
    lattice_error error;
    lattice_status status = lattice_topology_read(text, size, path, &topology, &error);
    free(text);
    if (status != LATTICE_OK)
        die(&error);
    for (const char *const *each = lattice_topology_get_warnings(topology); *each; each++)
        log_to_stderr(LATTICE_LOG_WARNING, *each, cli);
    return topology;
}

/* Takes `topology`. As a document it is a file that `load` reads. */
static int print_topology(const struct cli *cli, json_t *topology)
{
    static const struct column columns[] = {
        { "GROUP", "name" },
        { "PARENT", "parent" },
        { "NODES", "nodes" },
        { "ADJACENT", "adjacent", format_hostlist },
        { NULL },
    };
    if (!print_document(cli, topology))
        print_list(cli, columns, json_incref(member(topology, "groups")));
    json_decref(topology);
    return EXIT_SUCCESS;
}

/* A file that spells the nodes' names otherwise would do nothing, without a word. */
static void warn_of_missing_nodes(struct cli *cli, const lattice_topology *topology)
{
    json_t *nodes = call_for_all(cli, "ListNodes", checked(json_object()), "nodes");
    json_t *missing = checked(json_array());
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        json_t *name = member(json_array_get(nodes, i), "id");
        if (!lattice_topology_get_group_of(topology, text_of(name, "")))
            json_array_append(missing, name);
    }
    if (json_array_size(missing)) {
        json_t *list = checked(format_hostlist(missing));
        fprintf(stderr, "Warning: the file leaves out %s\n", text_of(list, ""));
        json_decref(list);
    }
    json_decref(missing);
    json_decref(nodes);
}

static int load_topology(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    lattice_topology *topology = read_topology(cli, cli->operands[0]);
    char *text;
    lattice_error error;
    if (lattice_topology_dup_json(topology, &text, &error) != LATTICE_OK)
        die(&error);
    json_t *request = checked(json_loads(text, 0, NULL));
    lattice_free(text);
    if (option(cli, "test-only")) {
        print_topology(cli, request);
    } else {
        json_t *reply = call(cli, "SetTopology", request);
        size_t count = json_array_size(member(reply, "groups"));
        if (!print_document(cli, reply))
            say(cli, "Loaded %zu group%s", count, count == 1 ? "" : "s");
        json_decref(reply);
        warn_of_missing_nodes(cli, topology);
    }
    lattice_topology_free(topology);
    return EXIT_SUCCESS;
}

static int show_topology(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    return print_topology(cli, call(cli, "GetTopology", NULL));
}

static int clear_topology(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_decref(call(cli, "SetTopology", NULL));
    say(cli, "Cleared the topology");
    return EXIT_SUCCESS;
}

static const struct cli_option load_options[] = {
    { "test-only", 0, NULL, "show the groups that the file gives, and ask no server" },
    { NULL },
};

const struct command topology_commands[] = {
    { "admin topology load", "FILE", "Replace the network, from YAML or Slurm's topology.conf",
      load_topology, load_options,
      "  lattice admin topology load /etc/slurm/topology.conf\n"
      "  lattice admin topology load --test-only network.yaml\n" },
    { "admin topology show", "", "Show the network's groups", show_topology, NULL,
      "  lattice admin topology show\n"
      "  lattice admin topology show -o yaml >network.yaml\n" },
    { "admin topology clear", "", "Go back to the groups that the nodes report", clear_topology,
      NULL, "  lattice admin topology clear\n" },
    { NULL },
};
