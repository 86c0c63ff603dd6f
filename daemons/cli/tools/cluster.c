#include <stdlib.h>
#include <string.h>

#include <lattice/cluster.h>

#include "../admin.h"
#include "tools.h"

static lattice_cluster_options read_options(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    return (lattice_cluster_options){
        .size = sizeof(lattice_cluster_options),
        .directory = option(cli, "dir"),
        .log = log_to_stderr,
        .log_userdata = cli,
    };
}

/* Turns an option into the setting that it is short for. */
static void add_setting(struct cli *cli, const char *name, const char *key)
{
    if (!option(cli, name))
        return;
    json_t *setting = checked(json_sprintf("%s=%s", key, option(cli, name)));
    add_option(cli, "set", json_string_value(setting));
    json_decref(setting);
}

static void explain_use(const struct cli *cli)
{
    const char *directory = option(cli, "dir");
    char *endpoint;
    lattice_error error;
    if (lattice_cluster_dup_endpoint(directory, &endpoint, &error) != LATTICE_OK)
        die(&error);
    json_t *document = checked(json_pack("{s:s?}", "endpoint", endpoint));
    print_document(cli, document);
    json_decref(document);
    lattice_free(endpoint);

    const char *other = getenv("LATTICE_ENDPOINT");
    if (directory && strchr(directory, '\''))
        say(cli, "To use it, read its file `env` into your shell.");
    else if (directory)
        say(cli,
            strpbrk(directory, " \t$&;()*?\"`\\|<>[]{}#!") ? "To use it: . '%s/env'"
                                                           : "To use it: . %s/env",
            directory);
    else if (other && *other)
        say(cli, "To use it: unset LATTICE_ENDPOINT LATTICE_TOKEN");
    else
        say(cli, "Try: lattice submit --wait -- hostname");
}

int bring_cluster_up(struct cli *cli)
{
    lattice_cluster_options options = read_options(cli);
    if (option(cli, "nodes")) {
        options.nodes = read_number(cli, "--nodes", option(cli, "nodes"), UINT32_MAX);
        if (options.nodes == 0)
            die_of_usage(cli, "--nodes must be at least 1");
    }
    if (option(cli, "servers")) {
        options.servers = read_number(cli, "--servers", option(cli, "servers"), UINT32_MAX);
        if (options.servers == 0)
            die_of_usage(cli, "--servers must be 1, 3 or 5");
    }
    if (option(cli, "this-machine") && option(cli, "gpus"))
        die_of_usage(cli, "--gpus simulates GPUs; choose real ones with CUDA_VISIBLE_DEVICES");
    options.flags = (option(cli, "shared") ? LATTICE_CLUSTER_SHARED : 0) |
                    (option(cli, "this-machine") ? LATTICE_CLUSTER_THIS_MACHINE : 0);
    lattice_topology *topology =
        option(cli, "topology") ? read_topology(cli, option(cli, "topology")) : NULL;
    options.topology = topology;
    add_setting(cli, "gpus", "gpus.count");
    add_setting(cli, "gpu-type", "gpus.type");
    add_setting(cli, "cpus", "cpus");
    const json_t *given = member(cli->options, "set");
    const char **settings = checked(calloc(json_array_size(given) + 1, sizeof(*settings)));
    for (size_t i = 0; i < json_array_size(given); i++)
        settings[i] = json_string_value(json_array_get(given, i));
    options.settings = settings;

    lattice_error error;
    lattice_status status = lattice_cluster_up(&options, &error);
    lattice_topology_free(topology);
    free(settings);
    if (status != LATTICE_OK)
        return print_error(&error);
    explain_use(cli);
    return EXIT_SUCCESS;
}

int bring_cluster_down(struct cli *cli)
{
    lattice_cluster_options options = read_options(cli);
    lattice_error error;
    return lattice_cluster_down(&options, &error) == LATTICE_OK ? EXIT_SUCCESS
                                                                : print_error(&error);
}

static lattice_probe_fault read_fault(struct cli *cli)
{
    const char *name = option(cli, "probe"), *rate = option(cli, "rate");
    lattice_probe probe = LATTICE_PROBE_FMA;
    bool is_for_all = name && strcmp(name, "all") == 0;
    lattice_error error;
    if (name && !is_for_all && lattice_probe_parse(name, &probe, &error) != LATTICE_OK)
        die(&error);
    lattice_probe_fault fault = { sizeof(fault), is_for_all ? 0 : probe, .rate = 1 };
    if (option(cli, "sm"))
        fault.unit = (uint32_t)read_number(cli, "--sm", option(cli, "sm"), UINT32_MAX);
    char *rest = "";
    if (rate)
        fault.rate = strtod(rate, &rest);
    if (*rest || !(fault.rate > 0 && fault.rate <= 1))
        die_of_usage(cli, "--rate must be above 0 and at most 1, not \"%s\"", rate);
    return fault;
}

int inject_fault(struct cli *cli)
{
    lattice_cluster_options options = read_options(cli);
    const char *gpu = option(cli, "gpu");
    bool clears = option(cli, "clear"), replaces = option(cli, "replace");
    if (!gpu)
        die_of_usage(cli, "name a GPU with --gpu, such as n1:0");
    if (clears + replaces + (option(cli, "probe") || option(cli, "sm") || option(cli, "rate")) > 1)
        die_of_usage(cli, "give a fault, or --clear, or --replace");
    lattice_probe_fault fault = read_fault(cli);
    lattice_error error;
    lattice_status status =
        replaces ? lattice_cluster_replace_gpu(&options, gpu, &error)
                 : lattice_cluster_set_fault(&options, gpu, clears ? NULL : &fault, &error);
    return status == LATTICE_OK ? EXIT_SUCCESS : print_error(&error);
}
