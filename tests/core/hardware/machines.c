/* Real machines, as hwloc recorded them. */
#include "../../support/data.h"
#include "../../support/test.h"
#include "exhaustive.h"
#include "system/os/file.h"

static lattice_hardware *hardware;
static struct lattice__buffer text;

static const char *contents_of(const char *folder, const char *name)
{
    char path[512];
    snprintf(path, sizeof(path), "%s/topology/%s/%s", data_directory(), folder, name);
    lattice__buffer_clear(&text);
    assert_ok(lattice__file_read(path, 1 << 20, &text, &last_error));
    return text.data;
}

static const lattice_hardware_gpu *const *load(const char *name)
{
    const char *xml = contents_of("hwloc", name);
    assert_ok(lattice_hardware_read_xml(xml, text.size, name, &hardware, &last_error));
    return lattice_hardware_get_gpus(hardware);
}

static void tear_down(void)
{
    lattice_hardware_free(MOVE(hardware));
    lattice__buffer_clear(&text);
}

/* The strings have a character for each GPU, or each domain. */
static const struct machine {
    const char *file, *model, *capability;
    unsigned memory_gib;
    const char *numa_nodes, *nics, *memory_kinds;
    size_t group; /* So many in a row are joined by `inside`, and others by `outside`. */
    lattice_hardware_link inside, outside;
} machines[] = {
    { "dgx2-16xV100.xml",
      "V100-SXM3",
      "7.0",
      32,
      "0000000011111111",
      NULL,
      "11",
      16,
      { LATTICE_LINK_NVSWITCH, 0, 150000 } },
    { "power8-4xP100.xml",
      "P100",
      "6.0",
      16,
      "0011",
      NULL,
      "11",
      2,
      { LATTICE_LINK_NVLINK, 0, 40000 },
      { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_SYSTEM, 7877 } },
    { "xe8640-4xH100.xml",
      "H100",
      "9.0",
      79,
      "3175",
      "0233",
      "11111111",
      4,
      { LATTICE_LINK_NVLINK, 0, 150000 } },
    { "ex255a-4xMI300A-spx.xml",
      "MI300A",
      "gfx942",
      125,
      "0123",
      "0123",
      "4444",
      4,
      { LATTICE_LINK_XGMI, 0, 100000 } },
    { "ex255a-4xMI300A-cpx.xml",
      "MI300A",
      "gfx942",
      21,
      "000000111111222222333333",
      "000000111111222222333333",
      "4444",
      24,
      { LATTICE_LINK_XGMI, 0, 100000 } },
    { "corona-8xMI50.xml",
      "MI50",
      "gfx906",
      32,
      "00001111",
      "00000000",
      "11",
      4,
      { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_NUMA_NODE, 31000 },
      { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_SYSTEM, 31000 } },
    /* It has NVLink, of which this file says nothing, nor of any speed. */
    { "sierra-4xV100.xml",
      "V100-SXM2",
      "7.0",
      16,
      "0088",
      "0123",
      "115555",
      2,
      { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_HOST_BRIDGE },
      { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_SYSTEM } },
    { "dgx-spark-gb10-cpu-only.xml", .numa_nodes = "", .memory_kinds = "1" },
};

START_TEST(machine_has_its_gpus_links_and_memory)
{
    const struct machine *machine = &machines[_i];
    const lattice_hardware_gpu *const *gpus = load(machine->file);
    size_t count = strlen(machine->numa_nodes);
    for (size_t a = 0; a < count; a++) {
        ck_assert_ptr_nonnull(gpus[a]);
        assert_contains(gpus[a]->model, machine->model);
        ck_assert_str_eq(gpus[a]->compute_capability, machine->capability);
        ck_assert_int_eq(gpus[a]->vendor, *machine->capability == 'g' ? LATTICE_GPU_VENDOR_AMD
                                                                      : LATTICE_GPU_VENDOR_NVIDIA);
        ck_assert_double_eq_tol((double)gpus[a]->memory_bytes / (1 << 30), machine->memory_gib, 1);
        ck_assert_int_eq('0' + gpus[a]->numa_node, machine->numa_nodes[a]);
        ck_assert_int_eq(gpus[a]->is_partitioned, count == 24);
        ck_assert_int_eq(gpus[a]->nic ? strchr(gpus[a]->nic->name, 0)[-1] : 0,
                         machine->nics ? machine->nics[a] : 0);
        for (size_t b = 0; b < count; b++) {
            lattice_hardware_link link = lattice_hardware_get_link(hardware, a, b);
            lattice_hardware_link wanted = a == b ? (lattice_hardware_link){ 0 }
                                           : a / machine->group == b / machine->group
                                               ? machine->inside
                                               : machine->outside;
            ck_assert_msg(memcmp(&link, &wanted, sizeof(link)) == 0, "%zu to %zu is %d, %d, %u", a,
                          b, link.type, link.path, link.megabytes_per_second);
        }
    }
    ck_assert_ptr_null(gpus[count]);
    char kinds[16] = "";
    const lattice_hardware_domain *const *domains = lattice_hardware_get_domains(hardware);
    for (size_t i = 0; domains[i]; i++) {
        kinds[i] = (char)('0' + domains[i]->kind);
        ck_assert(!domains[1] || domains[i]->distances[i] == 10);
    }
    ck_assert_str_eq(kinds, machine->memory_kinds);
}
END_TEST

START_TEST(choices_equal_those_of_trying_every_set)
{
    load(machines[_i].file);
    size_t count = strlen(machines[_i].numa_nodes);
    uint32_t all = (1U << count) - 1;
    uint64_t seed = 1;
    assert_choices_are_best(hardware, all);
    for (uint32_t i = 0; i < (count <= 8 ? all : 100); i++)
        assert_choices_are_best(hardware, count <= 8 ? i : (uint32_t)random_below(&seed, all));
}
END_TEST

/* That printout is of a like machine, and counts each GPU's links, of 25 GB/s each, to all three
 * others together. */
START_TEST(four_h100s_have_as_many_links_as_nvidia_smi_counts)
{
    load("xe8640-4xH100.xml");
    uint32_t total = 0;
    for (size_t peer = 1; peer < 4; peer++)
        total += lattice_hardware_get_link(hardware, 0, peer).megabytes_per_second;
    const char *cell = strstr(contents_of("nvidia-smi", "4xH100-nic-legend.txt"), " NV");
    ck_assert_uint_eq(total, 25000 * strtoul(cell + 3, NULL, 10));
}
END_TEST

static const struct {
    lattice_hardware_request request;
    const char *cpus, *numa_nodes;
} wishes[] = {
    /* A core is the CPUs N and N + 96, and the GPUs are in the domains 0 to 3. */
    { { 0, 1, 4, "2" }, "48 49 144 145 ", "2 " },
    { { 0, 2, 4, "1,3" }, "24 72 120 168 ", "1 3 " },
    { { 0, 2, 4, "1,3", NULL, LATTICE_HARDWARE_PREFER_SAME_NUMA }, "24 25 120 121 ", "1 " },
    { { 0, 1, 3, "0", "0-2,97-98" }, "0 1 97 ", "0 " },
    { { 0, 1, 2, "0", "0-1,97" }, "1 97 ", "0 " },
    { { 0, 1, 4, "0", "0,96,72-73,168-169" }, "0 72 96 168 ", "0 3 " },
    { { 0, 1, 4, "0", "0,96,72-73,168-169", LATTICE_HARDWARE_PREFER_SAME_NUMA },
      "72 73 168 169 ",
      "3 " },
    /* The fullest domain that holds it. */
    { { 0, 0, 2, NULL, "0-23,96-119,30,126" }, "30 126 ", "1 " },
};

static const char *spell(const uint32_t *numbers, size_t count)
{
    lattice__buffer_truncate(&text, 0);
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&text, "%u ", numbers[i]);
    return text.data;
}

START_TEST(cpus_are_whole_cores_near_the_gpus)
{
    load("ex255a-4xMI300A-spx.xml");
    lattice_hardware_request request = wishes[_i].request;
    request.size = sizeof(request);
    lattice_hardware_choice *choice;
    assert_ok(lattice_hardware_choose(hardware, &request, &choice, &last_error));
    ck_assert_str_eq(spell(choice->cpus, choice->cpu_count), wishes[_i].cpus);
    ck_assert_str_eq(spell(choice->numa_nodes, choice->numa_node_count), wishes[_i].numa_nodes);
    lattice_free(choice);
}
END_TEST

START_TEST(memory_that_runs_out_is_reported)
{
    const char *xml = contents_of("hwloc", "power8-4xP100.xml");
    for (size_t successes = 0; !hardware; successes++) {
        fail_allocation_after(successes);
        lattice_status status = lattice_hardware_read_xml(xml, text.size, "f", &hardware, NULL);
        ck_assert_int_eq(status, allocation_failed() ? LATTICE_ERR_NOMEM : LATTICE_OK);
    }
}
END_TEST

START_TEST(damaged_file_is_read_or_refused)
{
    contents_of("hwloc", "power8-4xP100.xml");
    uint64_t seed = 7;
    for (size_t round = 0; round < 300; round++) {
        char *place = text.data + random_below(&seed, text.size - 1);
        place += strcspn(place, "0123456789");
        char was = *place, *shown;
        *place = "0179,x-"[random_below(&seed, 7)];
        lattice_status status =
            lattice_hardware_read_xml(text.data, text.size, "f", &hardware, NULL);
        *place = was;
        if (status == LATTICE_ERR_INVALID)
            continue;
        assert_ok(status);
        assert_ok(lattice_hardware_dup_text(hardware, &shown, &last_error));
        lattice_free(shown);
        lattice_hardware_free(MOVE(hardware));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_data();
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, machine_has_its_gpus_links_and_memory, 0, ARRAY_LENGTH(machines));
    tcase_add_loop_test(tests, choices_equal_those_of_trying_every_set, 0, ARRAY_LENGTH(machines));
    tcase_add_loop_test(tests, cpus_are_whole_cores_near_the_gpus, 0, ARRAY_LENGTH(wishes));
    tcase_add_test(tests, four_h100s_have_as_many_links_as_nvidia_smi_counts);
    tcase_add_test(tests, memory_that_runs_out_is_reported);
    tcase_add_test(tests, damaged_file_is_read_or_refused);
}
