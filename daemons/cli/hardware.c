#include <stdlib.h>

#include <lattice/hardware.h>

#include "admin.h"

static json_t *list_of(const uint32_t *numbers, size_t count)
{
    json_t *list = checked(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, checked(json_integer(numbers[i])));
    return list;
}

static void print_ranges(const char *title, const uint32_t *numbers, size_t count)
{
    if (count)
        printf("%-14s", title);
    for (size_t first = 0, last; first < count; first = last + 1) {
        for (last = first; last + 1 < count && numbers[last + 1] == numbers[last] + 1;)
            last++;
        printf(first == last ? "%u" : "%u-%u", numbers[first], numbers[last]);
        putchar(last + 1 < count ? ',' : '\n');
    }
}

static size_t count_option(const struct cli *cli, const char *name, const char *spelling)
{
    return option(cli, name) ? read_number(cli, spelling, option(cli, name), UINT32_MAX) : 0;
}

static void print_choice(const struct cli *cli, const lattice_hardware *hardware)
{
    lattice_hardware_request request = {
        .size = sizeof(request),
        .gpu_count = count_option(cli, "choose", "--choose"),
        .cpu_count = count_option(cli, "cpus", "--cpus"),
        .free_gpus = option(cli, "free-gpus"),
        .free_cpus = option(cli, "free-cpus"),
        .flags = (option(cli, "prefer-same-numa") ? LATTICE_HARDWARE_PREFER_SAME_NUMA : 0) |
                 (option(cli, "allow-cxl-memory") ? LATTICE_HARDWARE_ALLOW_CXL_MEMORY : 0),
    };
    if (!request.gpu_count && !request.cpu_count)
        die_of_usage(cli, "there is nothing to choose: give a number of GPUs or of CPUs");
    lattice_hardware_choice *choice;
    lattice_error error;
    if (lattice_hardware_choose(hardware, &request, &choice, &error) != LATTICE_OK)
        die(&error);
    json_t *document = checked(json_pack(
        "{so so so sI sb}", "gpus", list_of(choice->gpus, choice->gpu_count), "cpus",
        list_of(choice->cpus, choice->cpu_count), "numa_nodes",
        list_of(choice->numa_nodes, choice->numa_node_count), "weakest_megabytes_per_second",
        (json_int_t)choice->weakest_megabytes_per_second, "exact", choice->is_exact));
    if (!print_document(cli, document)) {
        print_ranges("GPUs:", choice->gpus, choice->gpu_count);
        if (choice->weakest_megabytes_per_second)
            printf("Weakest link: %.1f GB/s\n", choice->weakest_megabytes_per_second / 1000.0);
        print_ranges("CPUs:", choice->cpus, choice->cpu_count);
        print_ranges("NUMA nodes:", choice->numa_nodes, choice->numa_node_count);
        if (!choice->is_exact)
            fputs("Warning: the search was cut short, so there may be better GPUs\n", stderr);
    }
    json_decref(document);
    lattice_free(choice);
}

static void print_machine(const struct cli *cli, const lattice_hardware *hardware)
{
    char *text;
    lattice_error error;
    if ((wants_document(cli) ? lattice_hardware_dup_json
                             : lattice_hardware_dup_text)(hardware, &text, &error) != LATTICE_OK)
        die(&error);
    json_t *document = wants_document(cli) ? checked(json_loads(text, 0, NULL)) : NULL;
    if (!document || !print_document(cli, document))
        print_lines(text);
    json_decref(document);
    lattice_free(text);
}

/* Takes `hardware`. */
static int present(const struct cli *cli, lattice_hardware *hardware)
{
    static const char *const choosers[] = { "choose",           "cpus",
                                            "free-gpus",        "free-cpus",
                                            "prefer-same-numa", "allow-cxl-memory" };
    bool chooses = false;
    for (size_t i = 0; i < sizeof(choosers) / sizeof(*choosers); i++)
        chooses |= option(cli, choosers[i]) != NULL;
    (chooses ? print_choice : print_machine)(cli, hardware);
    lattice_hardware_free(hardware);
    return EXIT_SUCCESS;
}

static int show_machine(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    const char *path = option(cli, "xml");
    lattice_hardware_options options = { sizeof(options), .log = log_to_stderr, .userdata = cli };
    lattice_hardware *hardware;
    lattice_error error;
    size_t size;
    char *text = path ? read_whole_file(path, "hwloc's XML", &size) : NULL;
    lattice_status status = text ? lattice_hardware_read_xml(text, size, path, &hardware, &error)
                                 : lattice_hardware_discover(&options, &hardware, &error);
    free(text);
    if (status != LATTICE_OK)
        die(&error);
    return present(cli, hardware);
}

static int show_node(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *node = call(cli, "GetNode", checked(json_pack("{ss}", "id", cli->operands[0])));
    json_t *described = member(node, "attributes.hardware");
    if (!json_is_object(described))
        die_saying("Its agent does unless hardware.topology is off.",
                   "node %s has not reported its hardware", text_of(node, "id"));
    const json_t *gpus = member(described, "gpus"), *uuids = member(node, "attributes.gpu_uuids");
    for (size_t i = 0; i < json_array_size(gpus) && i < json_array_size(uuids); i++)
        json_object_set(json_array_get(gpus, i), "uuid", json_array_get(uuids, i));
    char *text = checked(json_dumps(described, 0));
    lattice_hardware *hardware;
    lattice_error error;
    lattice_status status = lattice_hardware_read_json(text, &hardware, &error);
    free(text);
    json_decref(node);
    if (status != LATTICE_OK)
        die(&error);
    return present(cli, hardware);
}

static const struct cli_option machine_options[] = {
    { "xml", 0, "FILE", "the machine that `lstopo --of xml` described there" },
    { "choose", 0, "COUNT", "show which GPUs a job that asks for so many would get" },
    { "cpus", 0, "COUNT", "show which CPUs and NUMA nodes it would get" },
    { "free-gpus", 0, "LIST", "choose among these, such as 0-3,6" },
    { "free-cpus", 0, "LIST", "choose among these" },
    { "prefer-same-numa", 0, NULL, "take the CPUs from one NUMA node if one has enough" },
    { "allow-cxl-memory", 0, NULL, "add the NUMA nodes of CXL memory" },
    { NULL },
};

static const struct cli_option node_options[] = {
    { "choose", 0, "COUNT", "show which GPUs a job that asks for so many would get" },
    { "free-gpus", 0, "LIST", "choose among these, such as 0-3,6 (default: all)" },
    { NULL },
};

const struct command hardware_commands[] = {
    { "node hardware", "NODE", "Show a node's GPUs, their links, and its memory", show_node,
      node_options,
      "  lattice node hardware n1\n"
      "  lattice node hardware n1 --choose 2 --free-gpus 1-3\n" },
    { "hardware", "", "Show the same of this machine or of a file, without a server", show_machine,
      machine_options,
      "  lattice hardware\n"
      "  lattice hardware --xml dgx.xml --choose 4 --cpus 16\n" },
    { NULL },
};
