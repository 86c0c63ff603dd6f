/* Machines that are made up, to be harder or stranger than real ones. */
#include <stdio.h>

#include "../../support/test.h"
#include "base/bitset.h"
#include "core/hardware/handle.h"
#include "exhaustive.h"

static lattice_hardware *hardware;

static void tear_down(void)
{
    lattice_hardware_free(MOVE(hardware));
}

/* Each link, to `run` GPUs at a time, has one of `speeds`, or at times is missing. */
static void make_machine(uint64_t *seed, size_t count, size_t speeds, size_t run)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer json = { 0 };
    lattice__buffer_append_text(&json, "{\"nics\": [{}], \"memory\": [{\"numa_node\": 0}, "
                                       "{\"numa_node\": 1}, {\"numa_node\": 2}], \"gpus\": [");
    for (size_t i = 0; i < count; i++) {
        int domain = (int)random_below(seed, 3);
        lattice__buffer_format(&json, "%s{\"domain\": %d, \"nic_paths\": [\"%s\"]}", i ? "," : "",
                               domain, random_below(seed, 2) ? "switch" : "system");
    }
    lattice__buffer_append_text(&json, "], \"links\": [");
    const char *comma = "";
    for (size_t a = 0; a < count; a++) {
        for (size_t b = a + 1; b < count; b += run) {
            if (random_below(seed, 40) == 0)
                continue;
            lattice__buffer_format(&json,
                                   "%s{\"gpu\": %zu, \"first_peer\": %zu, \"last_peer\": %zu, "
                                   "\"type\": \"nvlink\", \"megabytes_per_second\": %d}",
                                   comma, a, b, LESSER(b + run, count) - 1,
                                   (int)random_below(seed, speeds) + 1);
            comma = ",";
        }
    }
    lattice__buffer_append_text(&json, "]}");
    tear_down();
    assert_ok(lattice_hardware_read_json(json.data, &hardware, &last_error));
}

START_TEST(choices_among_random_links_are_the_best)
{
    uint64_t seed = 1;
    for (size_t round = 0; round < 300; round++) {
        size_t count = round < 3 ? 20 : 2 + round % 15;
        make_machine(&seed, count, 1 + round % 7 * (round % 7), 1 + round % 4 / 3 * 3);
        assert_choices_are_best(hardware, (1U << count) - 1);
    }
}
END_TEST

START_TEST(required_gpus_get_the_best_company)
{
    uint64_t seed = 2;
    for (size_t round = 0; round < 200; round++) {
        make_machine(&seed, 10, 4, 1);
        uint64_t free[LATTICE__GPU_WORDS] = { random_below(&seed, 1024) };
        uint64_t required[LATTICE__GPU_WORDS] = { random_below(&seed, 1024) };
        *required &= random_below(&seed, 1024);
        uint32_t best[33];
        try_every_set(hardware, (uint32_t)*free, (uint32_t)*required, best);
        for (size_t count = lattice__count_bits(*required);
             count <= lattice__count_bits(*free | *required); count++) {
            struct lattice__gpu_choice choice;
            assert_ok(lattice__hardware_choose_gpus(hardware->message, free, required, count,
                                                    &choice, &last_error));
            ck_assert_uint_eq(*choice.gpus, best[count]);
        }
    }
}
END_TEST

START_TEST(search_of_a_huge_machine_is_cut_short_with_a_whole_answer)
{
    uint64_t seed = 3;
    size_t count = _i ? 1024 : 128;
    make_machine(&seed, count, 2, _i ? 256 : 1);
    lattice_hardware_request request = { sizeof(request), .gpu_count = count / 3 };
    lattice_hardware_choice *choice;
    assert_ok(lattice_hardware_choose(hardware, &request, &choice, &last_error));
    ck_assert_uint_eq(choice->gpu_count, count / 3);
    ck_assert(!choice->is_exact);
    lattice_free(choice);
}
END_TEST

START_TEST(gpus_that_are_not_described_are_taken_from_the_lowest)
{
    uint64_t seed = 4, free[LATTICE__GPU_WORDS] = { 0xfa };
    make_machine(&seed, 4, 9, 1);
    struct lattice__gpu_choice choice;
    assert_ok(lattice__hardware_choose_gpus(_i ? hardware->message : NULL, free, NULL, 3, &choice,
                                            &last_error));
    ck_assert_uint_eq(*choice.gpus, 0x1a);
}
END_TEST

static lattice_status read_xml(const char *xml)
{
    return lattice_hardware_read_xml(xml, strlen(xml), "m.xml", &hardware, &last_error);
}

#define OBJECT(type, rest) "<object type='" type "' " rest
#define NUMA(index, rest) OBJECT("NUMANode", "os_index='" #index "' " rest "/>")
#define CPU(index, set) OBJECT("PU", "os_index='" #index "' cpuset='" set "'/>")
#define PCI(type, address, speed) \
    OBJECT(type, "pci_busid='0000:" address ":00.0' pci_link_speed='" speed "'>")
#define GPU(index, address, model)            \
    PCI("PCIDev", address, "32")              \
    OBJECT("OSDev", "name='nvml" #index "'>") \
    "<info name='GPUModel' value='" model "'/></object></object>"
#define PORT(address, speed, below) PCI("Bridge", address, speed) below "</object>"
#define MACHINE(parts) \
    "<topology version='2.0'>" OBJECT("Machine", "cpuset='0x3'>") parts "</object></topology>"

// clang-format off
static const char switched[] = MACHINE(
    OBJECT("Package", "cpuset='0x1'>")
        NUMA(0, "cpuset='0x1' local_memory='1000'")
        NUMA(2, "cpuset='0x1' local_memory='5000' subtype='CXL-DRAM'")
        CPU(0, "0x1")
        OBJECT("Bridge", ">")
            PORT("10", "8", PORT("11", "8",
                PORT("12", "32", GPU(0, "13", "L40"))
                PORT("14", "16", PORT("15", "16", PORT("16", "32", GPU(1, "17", "L40"))))
                PORT("18", "32", GPU(2, "19", "L40"))))
            PORT("20", "32", GPU(3, "21", "L40"))
        "</object>"
    "</object>"
    OBJECT("Package", "cpuset='0x2'>")
        NUMA(1, "cpuset='0x2' local_memory='1000'")
        CPU(1, "0x2")
        OBJECT("Bridge", ">") PORT("80", "32", GPU(4, "81", "L40")) "</object>"
    "</object>");

static const char superchip[] = MACHINE(
    NUMA(0, "cpuset='0x3' local_memory='480'")
    NUMA(1, "cpuset='0x3' local_memory='96' subtype='GPUMemory'")
    NUMA(2, "cpuset='0x0'")
    CPU(0, "0x1") CPU(1, "0x2") GPU(0, "01", "NVIDIA GH200 480GB"));
// clang-format on

START_TEST(pcie_is_as_wide_as_its_narrowest_hop)
{
    static const lattice_hardware_link from_first[] = {
        { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_SWITCHES, 16000 },
        { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_SWITCH, 32000 },
        { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_HOST_BRIDGE, 8000 },
        { LATTICE_LINK_PCIE, LATTICE_PCI_PATH_SYSTEM, 8000 },
    };
    assert_ok(read_xml(switched));
    for (size_t peer = 1; peer <= 4; peer++) {
        lattice_hardware_link link = lattice_hardware_get_link(hardware, 0, peer);
        ck_assert_mem_eq(&link, &from_first[peer - 1], sizeof(link));
    }
    struct lattice__hardware_fit fit;
    assert_ok(lattice__hardware_fit(hardware->message, NULL, 3, 2, &fit, &last_error));
    ck_assert_uint_eq(fit.links, 500);
    ck_assert_uint_eq(fit.locality, 750);
}
END_TEST

START_TEST(cxl_memory_has_no_cpus_and_is_only_for_those_that_allow_it)
{
    assert_ok(read_xml(switched));
    ck_assert_uint_eq(lattice__hardware_get_bytes(hardware->message, PB_ENUM(MEMORY_KIND, CXL)),
                      5000);
    ck_assert_str_eq(lattice_hardware_get_domains(hardware)[2]->cpus, "");
    lattice_hardware_request request = { sizeof(request), 1, 1,
                                         .flags = _i ? LATTICE_HARDWARE_ALLOW_CXL_MEMORY : 0 };
    lattice_hardware_choice *choice;
    assert_ok(lattice_hardware_choose(hardware, &request, &choice, &last_error));
    ck_assert_uint_eq(choice->numa_node_count, 1 + (size_t)_i);
    ck_assert_uint_eq(choice->numa_nodes[_i], 2 * (size_t)_i);
    lattice_free(choice);
}
END_TEST

START_TEST(superchip_has_unified_memory)
{
    assert_ok(read_xml(superchip));
    ck_assert_uint_eq(hardware->message->n_memory, 2);
    ck_assert_uint_eq(lattice__hardware_get_bytes(hardware->message, PB_ENUM(MEMORY_KIND, UNIFIED)),
                      576);
    ck_assert_uint_eq(lattice_hardware_get_gpus(hardware)[0]->memory_bytes, 96);
}
END_TEST

#define MATRIX(indexes, values)                                              \
    "<topology><object type='NUMANode' os_index='0'/>"                       \
    "<distances2 type='NUMANode' nbobjs='1' indexing='os'><indexes>" indexes \
    "</indexes><u64values>" values "</u64values></distances2></topology>"

static const struct {
    const char *xml, *message;
} mistakes[] = {
    { "", "m.xml:1: no element found" },
    { "\n<system/>", "m.xml:2: this is not hwloc's XML" },
    { "<topology version='4.0'/>", "too new" },
    { "<topology/>", "describes no machine" },
    { "<topology><object>", "m.xml:1: no element found" },
    { "<topology><object/><object/></topology>", "more than one machine" },
    { "<topology><object local_memory='1 GB'/></topology>", "local_memory is not a number" },
    { MATRIX("0", ""), "lacks values" },
    { MATRIX("0", "10 10"), "too many values" },
    { MATRIX("1", "10"), "objects that are not there" },
};

START_TEST(mistake_in_a_file_is_named)
{
    assert_fails(read_xml(mistakes[_i].xml), LATTICE_ERR_INVALID, mistakes[_i].message);
}
END_TEST

static const char *const unsound[] = {
    "{\"gpus\": [{\"domain\": 1}]}",
    "{\"gpus\": [{}], \"nics\": [{}]}",
    "{\"gpus\": [{}, {}], \"links\": [{\"first_peer\": 1, \"last_peer\": 2}]}",
    ("{\"gpus\": [{}, {}], \"links\": [{\"first_peer\": 1, \"last_peer\": 1}, "
     "{\"first_peer\": 1, \"last_peer\": 1}]}"),
    "{\"memory\": [{\"distances\": [10, 20]}]}",
    "{\"memory\": [{}], \"cores\": [{\"cpus\": [8192]}]}",
};

START_TEST(description_that_does_not_hold_together_is_refused)
{
    assert_fails(lattice_hardware_read_json(unsound[_i], &hardware, &last_error),
                 LATTICE_ERR_INVALID, "the hardware has");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_test(tests, choices_among_random_links_are_the_best);
    tcase_add_test(tests, required_gpus_get_the_best_company);
    tcase_add_loop_test(tests, search_of_a_huge_machine_is_cut_short_with_a_whole_answer, 0, 2);
    tcase_add_loop_test(tests, gpus_that_are_not_described_are_taken_from_the_lowest, 0, 2);
    tcase_add_test(tests, pcie_is_as_wide_as_its_narrowest_hop);
    tcase_add_loop_test(tests, cxl_memory_has_no_cpus_and_is_only_for_those_that_allow_it, 0, 2);
    tcase_add_test(tests, superchip_has_unified_memory);
    tcase_add_loop_test(tests, mistake_in_a_file_is_named, 0, ARRAY_LENGTH(mistakes));
    tcase_add_loop_test(tests, description_that_does_not_hold_together_is_refused, 0,
                        ARRAY_LENGTH(unsound));
}
