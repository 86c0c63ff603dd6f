#include "core/hardware/allotment.h"

#include "../../support/test.h"

#define GIB (UINT64_C(1) << 30)

/* Two sockets of two cores, with a GPU on the second, and CXL memory. */
static struct lattice__node_room room;
static struct lattice__arena arena;
static PB(Share) share;
static PB(MemoryDomain) domains[3], *domain_list[3];
static PB(CpuCore) cores[4], *core_list[4];
static PB(GpuDevice) gpu, *gpu_list[] = { &gpu };
static PB(Hardware) hardware;

static void set_up(void)
{
    static uint32_t threads[4][2] = { { 0, 4 }, { 1, 5 }, { 2, 6 }, { 3, 7 } };
    for (uint32_t i = 0; i < 3; i++) {
        domain_list[i] = &domains[i];
        domains[i] = (PB(MemoryDomain)){ .numa_node = i,
                                         .kind = i < 2 ? PB_ENUM(MEMORY_KIND, DRAM)
                                                       : PB_ENUM(MEMORY_KIND, CXL),
                                         .capacity_bytes = 8 * GIB,
                                         .cpu_count = i < 2 ? 4 : 0 };
    }
    for (uint32_t i = 0; i < 4; i++) {
        core_list[i] = &cores[i];
        cores[i] = (PB(CpuCore)){ .n_cpus = 2, .cpus = threads[i], .domain = i / 2 };
    }
    gpu = (PB(GpuDevice)){ .domain = 1 };
    hardware = (PB(Hardware)){ .n_gpus = 1,
                               .gpus = gpu_list,
                               .n_memory = 3,
                               .memory = domain_list,
                               .n_cores = 4,
                               .cores = core_list };
    room = (struct lattice__node_room){ &hardware, { 0xff }, { 7 }, LATTICE__CPUS_PINNED,
                                        16 * GIB,  15 * GIB };
    static uint32_t first_gpu;
    share = (PB(Share)){ .shared = true, .cpus = 2, .n_gpus = 1, .gpus = &first_gpu };
}

static void tear_down(void)
{
    lattice__arena_clear(&arena);
}

static PB(Confinement) allot(void)
{
    PB(Confinement) limits = PB_INIT(CONFINEMENT);
    ck_assert(lattice__allot_cpus(&room, &share, room.cpus, &arena, &limits));
    return limits;
}

START_TEST(a_part_of_a_node_is_a_whole_core_beside_the_gpu_and_no_cxl_memory)
{
    ck_assert_str_eq(allot().cpus, "2,6");
    ck_assert_str_eq(allot().numa_nodes, "0-1");
    share.allow_cxl_memory = true;
    ck_assert_str_eq(allot().numa_nodes, "0-2");
}
END_TEST

START_TEST(a_whole_node_has_a_cpuset_only_to_keep_it_off_cxl_memory)
{
    share.cpus = 8;
    ck_assert_str_eq(allot().cpus, "0-7");
    ck_assert_str_eq(allot().numa_nodes, "0-1");
    share.allow_cxl_memory = true;
    ck_assert_str_eq(allot().cpus, "");
    ck_assert_uint_eq(allot().quota_cpus, 0);
}
END_TEST

START_TEST(a_job_for_which_too_few_cpus_are_free_gets_a_quota)
{
    PB(Confinement) limits = PB_INIT(CONFINEMENT);
    ck_assert(
        !lattice__allot_cpus(&room, &share, (uint64_t[LATTICE__CPU_WORDS]){ 1 }, &arena, &limits));
    ck_assert_uint_eq(limits.quota_cpus, 2);
}
END_TEST

START_TEST(each_policy_has_its_nodes)
{
    static const char *const nodes[][2] = {
        { "", "" }, { "", "" }, { "0-1", "0-2" }, { "1", "1" }, { "1", "1-2" }
    };
    share.memory_policy = (PB(MemoryPolicy))_i;
    ck_assert_int_eq(allot().memory_policy, _i ? _i : PB_ENUM(MEMORY_POLICY, LOCAL));
    ck_assert_str_eq(allot().policy_nodes, nodes[_i][0]);
    share.allow_cxl_memory = true;
    ck_assert_str_eq(allot().policy_nodes, nodes[_i][1]);
}
END_TEST

START_TEST(unified_memory_gets_a_policy_only_on_request)
{
    domains[0].kind = domains[1].kind = PB_ENUM(MEMORY_KIND, UNIFIED);
    ck_assert_int_eq(allot().memory_policy, PB_ENUM(MEMORY_POLICY, UNSPECIFIED));
    share.memory_policy = PB_ENUM(MEMORY_POLICY, LOCAL);
    ck_assert_int_eq(allot().memory_policy, PB_ENUM(MEMORY_POLICY, LOCAL));
}
END_TEST

START_TEST(the_memory_limit_leaves_the_agent_room)
{
    static const uint64_t cases[][3] = {
        /* Asked for; the limit; and with CXL memory. */
        { 0, 15 * GIB, 23 * GIB },     { 16 * GIB, 15 * GIB, 23 * GIB },
        { 2 * GIB, 2 * GIB, 2 * GIB }, { 20 * GIB, 15 * GIB, 20 * GIB },
        { 1, GIB / 32, GIB / 32 },
    };
    share.shared = false;
    share.memory_bytes = cases[_i][0];
    ck_assert_uint_eq(lattice__allot_bytes(&room, &share), cases[_i][1]);
    share.allow_cxl_memory = true;
    ck_assert_uint_eq(lattice__allot_bytes(&room, &share), cases[_i][2]);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_part_of_a_node_is_a_whole_core_beside_the_gpu_and_no_cxl_memory);
    tcase_add_test(tests, a_whole_node_has_a_cpuset_only_to_keep_it_off_cxl_memory);
    tcase_add_test(tests, a_job_for_which_too_few_cpus_are_free_gets_a_quota);
    tcase_add_loop_test(tests, each_policy_has_its_nodes, 0, 5);
    tcase_add_test(tests, unified_memory_gets_a_policy_only_on_request);
    tcase_add_loop_test(tests, the_memory_limit_leaves_the_agent_room, 0, 5);
}
