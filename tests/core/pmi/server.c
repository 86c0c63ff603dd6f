#include <stdio.h>
#include <stdlib.h>

#include <lattice/pmi.h>

#include "../../support/test.h"
#include "base/macros.h"

#define INIT_1 "cmd=init pmi_version=1 pmi_subversion=1\n"
#define INIT_2 "cmd=init pmi_version=2 pmi_subversion=0\n"

/* Ranks 0 and 1 are on node 0, and rank 2 is on node 1. */
static const uint32_t rank_nodes[] = { 0, 0, 1 };
static lattice_pmi *nodes[2];
static char replies[3][8192], fence_data[8192], aborted[2048];
static size_t fence_size, fence_count;

static void on_reply(uint32_t rank, const void *bytes, size_t size, void *userdata)
{
    (void)userdata;
    /* An assertion that holds allocates memory too. */
    if (size > 4096)
        ck_abort_msg("a reply has %zu bytes", size);
    if (strlen(replies[rank]) + size < sizeof(replies[rank]))
        strncat(replies[rank], bytes, size);
}

static void on_fence(const void *data, size_t size, void *userdata)
{
    (void)userdata;
    memcpy(fence_data + fence_size, data, size);
    fence_size += size;
    fence_count++;
}

static void on_abort(uint32_t rank, int exit_code, const char *message, void *userdata)
{
    (void)userdata;
    snprintf(aborted, sizeof(aborted), "%u %d %s", rank, exit_code, message);
}

static lattice_pmi_options make_options(uint32_t node)
{
    return (lattice_pmi_options){ .size = sizeof(lattice_pmi_options),
                                  .job_name = "job-1",
                                  .rank_count = 3,
                                  .node = node,
                                  .rank_nodes = rank_nodes,
                                  .on_reply = on_reply,
                                  .on_fence = on_fence,
                                  .on_abort = on_abort };
}

static void replace_node(lattice_pmi_options options)
{
    lattice_pmi_free(nodes[options.node]);
    assert_ok(lattice_pmi_new(&options, &nodes[options.node], &last_error));
}

static void set_up(void)
{
    replace_node(make_options(0));
    replace_node(make_options(1));
    memset(replies, 0, sizeof(replies));
    fence_size = fence_count = 0;
}

static void tear_down(void)
{
    lattice_pmi_free(MOVE(nodes[0]));
    lattice_pmi_free(MOVE(nodes[1]));
}

static lattice_status feed(uint32_t rank, const char *text)
{
    replies[rank][0] = '\0';
    return lattice_pmi_receive(nodes[rank_nodes[rank]], rank, text, strlen(text), NULL,
                               &last_error);
}

static const char *ask(uint32_t rank, const char *text)
{
    assert_ok(feed(rank, text));
    return replies[rank];
}

static const char *frame(const char *fields)
{
    static char text[8192];
    snprintf(text, sizeof(text), "%6zu%s", strlen(fields), fields);
    return text;
}

/* The fields of the one frame that a rank has been sent, or "". */
static const char *get_fields(uint32_t rank)
{
    if (!replies[rank][0])
        return "";
    ck_assert_uint_eq(strtoul(replies[rank], NULL, 10), strlen(replies[rank]) - 6);
    return replies[rank] + 6;
}

static const char *ask_2(uint32_t rank, const char *fields)
{
    ask(rank, frame(fields));
    return get_fields(rank);
}

static const char *repeat(char character, size_t count)
{
    static char text[16384];
    memset(text, character, count);
    text[count] = '\0';
    return text;
}

#define assert_state(rank, state)                                               \
    ck_assert_int_eq(lattice_pmi_get_rank_state(nodes[rank_nodes[rank]], rank), \
                     LATTICE_PMI_RANK_##state)

static void finish_fence(void)
{
    for (size_t node = 0; node < 2; node++)
        assert_ok(lattice_pmi_finish_fence(nodes[node], fence_data, fence_size, &last_error));
    fence_size = 0;
}

START_TEST(version_1_describes_the_job)
{
    assert_state(0, SILENT);
    ck_assert_str_eq(ask(0, INIT_1 "cmd=get_maxes\ncmd=get_appnum\ncmd=get_my_kvsname\n"
                                   "cmd=get_universe_size\ncmd=get kvsname=job-1 key=absent\n"),
                     "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n"
                     "cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024\n"
                     "cmd=appnum rc=0 appnum=0\n"
                     "cmd=my_kvsname rc=0 kvsname=job-1\n"
                     "cmd=universe_size rc=0 size=3\n"
                     "cmd=get_result rc=-1 msg=key_not_found\n");
    assert_state(0, JOINED);
    ck_assert_str_eq(ask(0, "cmd=finalize\n"), "cmd=finalize_ack rc=0\n");
    assert_state(0, FINALIZED);
}
END_TEST

START_TEST(version_2_describes_the_job_whichever_way_lengths_are_padded)
{
    ck_assert_str_eq(ask(2, INIT_2), "cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0\n");
    assert_contains(ask_2(2, "cmd=fullinit;pmirank=0;"), ";rank=2;size=3;appnum=0;");
    ck_assert_str_eq(ask(2, "14    cmd=job-getid;"),
                     "40    cmd=job-getid-response;rc=0;jobid=job-1;");
    assert_contains(ask_2(2, "cmd=info-getjobattr;key=universeSize;"), "found=TRUE;value=3;");
    assert_contains(ask_2(2, "cmd=info-getjobattr;key=PMI_process_mapping;"),
                    "value=(vector,(0,1,2),(1,1,1));");
    ck_assert_str_eq(ask_2(2, "cmd=kvs-get;thrid=0x1f;srcid=-1;key=absent;"),
                     "cmd=kvs-get-response;thrid=0x1f;rc=0;found=FALSE;");
    ask_2(2, "cmd=finalize;");
    assert_contains(ask(2, INIT_1), "pmi_version=1");
}
END_TEST

START_TEST(a_fence_carries_keys_between_nodes_and_versions)
{
    ask(0, INIT_1 "cmd=put kvsname=job-1 key=-a value=segments=2 b\ncmd=barrier_in\n");
    ask(2, INIT_2);
    ask_2(2, "cmd=kvs-put;key=b;value=x;;y;;;");
    ck_assert_str_eq(ask_2(2, "cmd=kvs-fence;thrid=7;"), "");
    assert_state(0, IN_FENCE);
    ck_assert_uint_eq(fence_count, 1);
    assert_fails(lattice_pmi_finish_fence(nodes[0], "", 0, &last_error), LATTICE_ERR_STATE, "1 of");

    ask(1, INIT_1);
    ck_assert_str_eq(ask(1, "cmd=barrier_in\n"), "");
    assert_fails(lattice_pmi_finish_fence(nodes[0], "a\0b", 3, &last_error), LATTICE_ERR_CORRUPT,
                 "byte 2");
    finish_fence();
    ck_assert_str_eq(replies[1], "cmd=barrier_out rc=0\n");
    ck_assert_str_eq(get_fields(2), "cmd=kvs-fence-response;thrid=7;rc=0;");
    ck_assert_str_eq(ask(1, "cmd=get key=b\n"), "cmd=get_result rc=0 value=x;y;\n");
    assert_contains(ask_2(2, "cmd=kvs-get;key=-a;"), "value=segments=2 b;");
    assert_contains(ask_2(2, "cmd=kvs-get;key=b;"), "value=x;;y;;;");

    ask(0, "cmd=put key=b value=new\ncmd=barrier_in\n");
    ask(1, "cmd=barrier_in\n");
    ask_2(2, "cmd=kvs-fence;");
    ck_assert_uint_eq(fence_size, sizeof("b\0new"));
    finish_fence();
    assert_contains(ask_2(2, "cmd=kvs-get;key=b;"), "value=new;");
}
END_TEST

START_TEST(one_node_needs_no_fence_callback)
{
    lattice_pmi_options options = make_options(0);
    options.rank_count = 2;
    options.rank_nodes = NULL;
    options.on_fence = NULL;
    replace_node(options);
    ask(0, INIT_1 "cmd=put key=a value=1\ncmd=barrier_in\n");
    assert_contains(
        ask(1, INIT_1 "cmd=barrier_in\ncmd=get key=a\ncmd=get key=PMI_process_mapping\n"),
        "cmd=barrier_out rc=0\ncmd=get_result rc=0 value=1\n"
        "cmd=get_result rc=0 value=(vector,(0,1,2))\n");
}
END_TEST

START_TEST(a_node_attribute_is_awaited_and_stays_on_its_node)
{
    for (uint32_t rank = 0; rank < 3; rank++)
        ask(rank, INIT_2);
    assert_contains(ask_2(1, "cmd=info-getnodeattr;key=a;wait=FALSE;"), "found=FALSE;");
    ck_assert_str_eq(ask_2(1, "cmd=info-getnodeattr;key=a;wait=TRUE;"), "");
    ask_2(0, "cmd=info-putnodeattr;key=other;value=1;");
    ck_assert_str_eq(get_fields(1), "");
    ask_2(0, "cmd=info-putnodeattr;key=a;value=2;");
    ck_assert_str_eq(get_fields(1), "cmd=info-getnodeattr-response;rc=0;found=TRUE;value=2;");
    for (uint32_t rank = 0; rank < 3; rank++)
        ask_2(rank, "cmd=kvs-fence;");
    ck_assert_uint_eq(fence_size, 0);
}
END_TEST

START_TEST(the_longest_value_comes_back_whole)
{
    char request[4096];
    ask(0, INIT_2);
    snprintf(request, sizeof(request), "cmd=kvs-put;key=a;value=%.2048s;", repeat(';', 2048));
    ask_2(0, request);
    assert_contains(ask_2(0, "cmd=kvs-get;key=a;"), request + strlen("cmd=kvs-put;key=a;"));
    ask_2(0, "cmd=kvs-put;key=lines;value=a\ncmd=barrier_out;");
    assert_contains(ask(1, INIT_1 "cmd=get key=lines\n"), "rc=-1 msg=value_has_a_newline\n");
}
END_TEST

static const char *get_mapping(const uint32_t *layout, uint32_t count)
{
    lattice_pmi_options options = make_options(layout[0]);
    options.rank_nodes = layout;
    options.rank_count = count;
    lattice_pmi *pmi;
    assert_ok(lattice_pmi_new(&options, &pmi, &last_error));
    const char text[] = INIT_1 "cmd=get key=PMI_process_mapping\n";
    replies[0][0] = '\0';
    assert_ok(lattice_pmi_receive(pmi, 0, text, strlen(text), NULL, &last_error));
    lattice_pmi_free(pmi);
    return strrchr(replies[0], '=') + 1;
}

#define MAPPING(...) \
    get_mapping((uint32_t[]){ __VA_ARGS__ }, ARRAY_LENGTH(((uint32_t[]){ __VA_ARGS__ })))

START_TEST(the_mapping_is_as_short_as_the_layout_is_regular)
{
    ck_assert_str_eq(MAPPING(0, 0, 1, 1), "(vector,(0,2,2))\n");
    ck_assert_str_eq(MAPPING(0, 0, 0, 1), "(vector,(0,1,3),(1,1,1))\n");
    ck_assert_str_eq(MAPPING(0, 1, 2, 0, 1, 2, 0), "(vector,(0,3,1))\n");
    ck_assert_str_eq(MAPPING(0, 1, 2, 0, 2), "(vector,(0,3,1),(0,1,1),(2,1,1))\n");
    ck_assert_str_eq(MAPPING(1, 0, 0), "(vector,(1,1,1),(0,1,2))\n");

    static uint32_t layout[100000];
    for (uint32_t rank = 0; rank < ARRAY_LENGTH(layout); rank++)
        layout[rank] = rank % 10000;
    ck_assert_str_eq(get_mapping(layout, ARRAY_LENGTH(layout)), "(vector,(0,10000,1))\n");
    uint64_t seed = 1;
    for (uint32_t rank = 0; rank < 1000; rank++)
        layout[rank] = (uint32_t)random_below(&seed, 100);
    ck_assert_str_eq(get_mapping(layout, 1000), "key_not_found\n");
}
END_TEST

START_TEST(an_abort_gives_its_code_and_message_once)
{
    ask(0, INIT_1 "cmd=abort exitcode=7 message=no \033 disk\nrubbish\n");
    ck_assert_str_eq(aborted, "0 7 no ? disk");
    assert_state(0, FAILED);
    ask(2, INIT_2);
    ask_2(2, "cmd=abort;isworld=TRUE;exitcode=-1;msg=a;;b;");
    ck_assert_str_eq(aborted, "2 -1 a;b");
    ask(1, "cmd=abort message=");
    ask(1, repeat('x', 10000));
    assert_contains(aborted, "1 1 xxx");
}
END_TEST

START_TEST(spawning_and_publishing_are_refused_and_the_rank_can_go_on)
{
    ask(0, INIT_1);
    ck_assert_str_eq(
        ask(0, "mcmd=spawn\nnprocs=1\narg1=two words\ntotspawns=2\nspawnssofar=1\nendcmd\n"), "");
    assert_fails(feed(0, "mcmd=spawn\ntotspawns=2\nspawnssofar=2\nendcmd\n"),
                 LATTICE_ERR_UNSUPPORTED, "rank 0 called MPI_Comm_spawn");
    ck_assert_str_eq(replies[0], "cmd=spawn_result rc=-1 msg=not_supported\n");

    const char text[] = "cmd=lookup_name service=a\ncmd=get_appnum\n";
    size_t taken;
    assert_fails(lattice_pmi_receive(nodes[0], 0, text, strlen(text), &taken, &last_error),
                 LATTICE_ERR_UNSUPPORTED, "lookup_name");
    ck_assert_str_eq(ask(0, text + taken), "cmd=appnum rc=0 appnum=0\n");

    ask(1, INIT_2);
    assert_fails(feed(1, frame("cmd=spawn;ncmds=1;")), LATTICE_ERR_UNSUPPORTED, "MPI_Comm_spawn");
    ck_assert_str_eq(get_fields(1), "cmd=spawn-response;rc=-1;errmsg=not supported;");
}
END_TEST

static const char *const malformed[][2] = {
    { "\n", "not a request" },
    { "cmd=get_maxes\n", "before its init" },
    { "cmd=init pmi_version=3\n", "other than 1 or 2" },
    { INIT_1 "cmd=dance\n", "unknown command: \"cmd=dance\"" },
    { INIT_1 "cmd=get key\n", "not a request" },
    { INIT_1 "cmd=get\n", "no key" },
    { INIT_1 "cmd=put key=a\n", "no value" },
    { INIT_1 "cmd=barrier_in\ncmd=barrier_in\n", "a fence during a fence" },
    { INIT_1 "cmd=barrier_in\ncmd=finalize\n", "a finalize during a fence" },
    { INIT_1 "cmd=barrier_in\n" INIT_1, "an init during a fence" },
    { INIT_2 "cmd=fullinit;", "without a length" },
    { INIT_2 "-1    ", "without a length" },
    { INIT_2 "0     ", "without a length" },
    { INIT_2 "1 2   ", "without a length" },
    { INIT_2 "999999", "too long" },
    { INIT_2 "12    cmd=fullinit", "not a request" },
    { INIT_2 "4     a=b;", "not a request" },
};

START_TEST(malformed_input_fails_only_its_rank)
{
    assert_fails(feed(0, malformed[_i][0]), LATTICE_ERR_INVALID, malformed[_i][1]);
    assert_state(0, FAILED);
    ck_assert_str_eq(ask(0, INIT_1), "");
    assert_contains(ask(1, INIT_1), "rc=0");
}
END_TEST

START_TEST(sizes_are_bounded)
{
    char request[2048];
    assert_fails(feed(2, repeat('x', 9000)), LATTICE_ERR_INVALID, "too long");
    snprintf(request, sizeof(request), INIT_1 "cmd=get key=%.65s\n", repeat('k', 65));
    assert_fails(feed(0, request), LATTICE_ERR_INVALID, "1 to 64 bytes");
    snprintf(request, sizeof(request), INIT_1 "cmd=put key=a value=%.1025s\n", repeat('v', 1025));
    assert_fails(feed(1, request), LATTICE_ERR_INVALID, "at most 1024 bytes");

    lattice_pmi_options options = make_options(1);
    options.limit_bytes = 100;
    replace_node(options);
    ask(2, INIT_1 "cmd=put key=a value=1\n");
    assert_fails(feed(2, "cmd=put key=a value=2\n"), LATTICE_ERR_LIMIT, "100 bytes");
    assert_contains(ask(2, "cmd=get key=a\ncmd=barrier_in\n"), "value=1");
    ck_assert_uint_eq(fence_size, sizeof("a=1"));
}
END_TEST

START_TEST(bad_options_are_refused)
{
    lattice_pmi *pmi = NULL;
    lattice_pmi_options options = make_options(2);
    assert_fails(lattice_pmi_new(&options, &pmi, &last_error), LATTICE_ERR_INVALID, "has no rank");
    options.node = 0;
    options.on_fence = NULL;
    assert_fails(lattice_pmi_new(&options, &pmi, &last_error), LATTICE_ERR_INVALID, "on_fence");
    options.job_name = "two words";
    assert_fails(lattice_pmi_new(&options, &pmi, &last_error), LATTICE_ERR_INVALID, "two words");
    assert_fails(lattice_pmi_new(NULL, &pmi, &last_error), LATTICE_ERR_INVALID, "options");
    ck_assert_ptr_null(pmi);
    assert_fails(lattice_pmi_receive(nodes[0], 2, "", 0, NULL, &last_error), LATTICE_ERR_NOT_FOUND,
                 "rank 2");
    ck_assert_int_eq(lattice_pmi_get_rank_state(nodes[0], 2), LATTICE_PMI_RANK_UNKNOWN);
}
END_TEST

static const char dialogue[] =
    INIT_1 "cmd=put key=a value=1\ncmd=get key=a\ncmd=finalize\n" INIT_2
           "26    cmd=kvs-put;key=b;value=2;    35cmd=info-putnodeattr;key=c;value=3;"
           "18    cmd=kvs-get;key=b;14    cmd=kvs-fence;";

/* Runs the dialogue, trying again whatever runs out of memory. Returns how often that was. */
static size_t converse(size_t piece_bytes)
{
    size_t failures = 0, taken;
    lattice_pmi_options options = make_options(1);
    lattice_pmi *pmi;
    replies[2][0] = '\0';
    fence_size = 0;
    while (lattice_pmi_new(&options, &pmi, &last_error) == LATTICE_ERR_NOMEM)
        failures++;
    for (const char *rest = dialogue; *rest; rest += taken) {
        lattice_status status = lattice_pmi_receive(pmi, 2, rest, LESSER(piece_bytes, strlen(rest)),
                                                    &taken, &last_error);
        failures += status != LATTICE_OK;
        if (status != LATTICE_OK && status != LATTICE_ERR_NOMEM)
            ck_abort_msg("%s", last_error.message);
    }
    /* Enough to need more memory. */
    static char others[100000];
    for (size_t i = 0; i < sizeof(others); i++)
        others[i] = i % 50 == 49 ? '\0' : 'k';
    while (lattice_pmi_finish_fence(pmi, others, sizeof(others), &last_error) == LATTICE_ERR_NOMEM)
        failures++;
    lattice_pmi_free(pmi);
    return failures;
}

START_TEST(neither_the_cuts_in_the_input_nor_a_lack_of_memory_change_the_replies)
{
    static char expected[sizeof(replies[2])];
    converse(SIZE_MAX);
    memcpy(expected, replies[2], sizeof(expected));
    assert_contains(expected, "found=TRUE;value=2;28    cmd=kvs-fence-response;");

    for (size_t piece_bytes = 1; piece_bytes < sizeof(dialogue);
         piece_bytes += 1 + piece_bytes / 4) {
        size_t successes = 0;
        for (bool has_failed = true; has_failed; successes++) {
            fail_allocation_after(successes);
            size_t failures = converse(piece_bytes);
            has_failed = allocation_failed();
            ck_assert_uint_eq(failures, has_failed);
            ck_assert_str_eq(replies[2], expected);
            ck_assert_uint_eq(fence_size, sizeof("a=1 b=2"));
        }
        ck_assert_uint_gt(successes, 5);
    }
}
END_TEST

START_TEST(damaged_dialogues_are_answered_or_rejected)
{
    uint64_t seed = 7;
    size_t rejected = 0, rounds = 5000;
    for (size_t round = 0; round < rounds; round++) {
        char text[sizeof(dialogue)];
        memcpy(text, dialogue, sizeof(text));
        for (uint64_t left = 1 + random_below(&seed, round % 10 ? 2 : 200); left > 0; left--) {
            uint64_t pick = random_below(&seed, 512);
            text[random_below(&seed, sizeof(text))] =
                (char)(pick < 256 ? pick : (uint64_t)dialogue[pick % sizeof(dialogue)]);
        }
        set_up();
        lattice_status status =
            lattice_pmi_receive(nodes[1], 2, text, sizeof(text) - 1, NULL, &last_error);
        bool has_failed = lattice_pmi_get_rank_state(nodes[1], 2) == LATTICE_PMI_RANK_FAILED;
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_INVALID : LATTICE_OK);
        rejected += has_failed;
    }
    ck_assert(rejected > 0 && rejected < rounds);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, version_1_describes_the_job);
    tcase_add_test(tests, version_2_describes_the_job_whichever_way_lengths_are_padded);
    tcase_add_test(tests, a_fence_carries_keys_between_nodes_and_versions);
    tcase_add_test(tests, one_node_needs_no_fence_callback);
    tcase_add_test(tests, a_node_attribute_is_awaited_and_stays_on_its_node);
    tcase_add_test(tests, the_longest_value_comes_back_whole);
    tcase_add_test(tests, the_mapping_is_as_short_as_the_layout_is_regular);
    tcase_add_test(tests, an_abort_gives_its_code_and_message_once);
    tcase_add_test(tests, spawning_and_publishing_are_refused_and_the_rank_can_go_on);
    tcase_add_loop_test(tests, malformed_input_fails_only_its_rank, 0, ARRAY_LENGTH(malformed));
    tcase_add_test(tests, sizes_are_bounded);
    tcase_add_test(tests, bad_options_are_refused);
    tcase_add_test(tests, neither_the_cuts_in_the_input_nor_a_lack_of_memory_change_the_replies);
    tcase_add_test(tests, damaged_dialogues_are_answered_or_rejected);
}
