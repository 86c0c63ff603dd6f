/* Traces, inventories, faults and weights, as files give them. */
#include <stdio.h>

#include "fixture.h"

#define SWF_TAIL " -1 -1 -1 -1 -1\n"

static const char swf[] =
    "\xef\xbb\xbf; MaxNodes: 2\r\n; MaxProcs: 8\r\n\r\n"
    "2\t10 5 60.5 4 -1 -1 6 100 -1 1 7 3" SWF_TAIL "1 10 5 200 3 -1 -1 -1 100 -1 0 -1 -1" SWF_TAIL
    "3 20 5 0 1 -1 -1 1 100 -1 5 7 3" SWF_TAIL "4 20 5 9 -1 -1 -1 -1 100 -1 1 7 3" SWF_TAIL
    "5 20 5 9 9 -1 -1 9 100 -1 1 7 3" SWF_TAIL "6 20 5 9 1 -1 -1 1 100 -1 2 7 3" SWF_TAIL
    "7 soon 5 9 1 -1 -1 1 100 -1 1 7 3" SWF_TAIL "8 30 5";

static const char sacct[] =
    "JobID|JobName|User|Account|Submit|Start|End|State|Timelimit|NNodes|AllocTRES|NodeList\n"
    "1|a|b|ann|physics|2026-03-01T00:00:00|2026-03-01T01:00:00|2026-03-01T01:10:00|COMPLETED|"
    "1-00:00:00|2|cpu=16,gres/gpu=8,mem=2G,node=2|c[1-2]\n"
    "1.batch|batch||physics|2026-03-01T01:00:00|2026-03-01T01:00:00|2026-03-01T01:10:00|COMPLETED||"
    "1||c1\n"
    "2_[1-9]|x|bo|art|2026-03-01T00:00:00|Unknown|Unknown|PENDING|30:00|1||None assigned\n"
    "3|x|bo|art|2026-03-01T00:00:00|None|2026-03-01T00:00:09|CANCELLED by 1|30:00|1||None "
    "assigned\n"
    "4|x|bo|art|2026-03-01T00:00:00|2026-03-01T00:00:09|Unknown|RUNNING|30:00|1||c9\n"
    "5_1|x|bo|art|1772323260|1772323300|1772323330|FAILED|UNLIMITED|1||c3\n"
    "5_1|x|bo|art|1772323260|1772323300|1772323330|FAILED|UNLIMITED|1||c3\n";

static const char event_log[] =
    "{\"type\":\"node\",\"name\":\"a\",\"cpus\":8,\"gpu_count\":4,\"features\":[\"x\"]}\n"
    "{\"ts\":\"2026-03-01T00:00:01.250Z\",\"type\":\"submit\",\"alloc\":{\"id\":12.0,\"nodes\":1,"
    "\"gpus\":2,\"walltime\":\"3600s\",\"tenant\":\"physics\",\"priority\":4,\"shared\":true}}\n"
    "{\"ts\":\"2026-03-01T01:00:02+0100\",\"type\":\"submit\",\"alloc\":{\"id\":\"abc\",\"gpus\":2,"
    "\"shared\":true}}\n"
    "{\"ts\":\"2026-03-01T00:00:03Z\",\"type\":\"submit\",\"alloc\":{\"id\":14}}\n"
    "{\"ts\":\"2026-03-01T00:00:03Z\",\"type\":\"submit\",\"alloc\":{\"id\":15,\"priority\":11}}\n"
    "{\"type\":\"complete\",\"alloc_id\":\"12\",\"duration\":\"68500ms\",\"exit\":0}\n"
    "{\"type\":\"complete\",\"alloc_id\":\"abc\",\"duration\":\"1h\",\"exit\":0}\n"
    "{\"type\":\"complete\",\"alloc_id\":99,\"duration\":\"1h\"}\n"
    "{\"type\":\"drain\"}\n"
    "{\"type\":\"comp";

static const char inventory[] = "nodes:\n"
                                "  - {names: 'g[1-2]', cpus: 8, memory: 4G, gpus: 4, group: r1}\n"
                                "  - {names: [c1, c2], cpus: 8, memory: 4G, features: [big]}\n"
                                "tenants:\n"
                                "  physics: {share: 0.75, max_nodes: 3}\n"
                                "vclusters:\n"
                                "  batch: {weights: {wait_time: 2}}\n"
                                "  claims: {policy: reservation, nodes: c2}\n";

static const char fault_log[] =
    "[{\"node_id\": \"x\", \"event_time\": 0.25, \"event_type\": \"fault_start\"},\n"
    " {\"node_id\": \"y\", \"event_time\": 0.3, \"event_type\": \"fault_start\"},\n"
    " {\"node_id\": \"x\", \"event_time\": 0.3, \"event_type\": \"fault_start\"},\n"
    " {\"node_id\": \"x\", \"event_time\": 0.4, \"event_type\": \"fault_end\"},\n"
    " {\"node_id\": \"x\", \"event_time\": 0.5, \"event_type\": \"fault_end\"}]";

START_TEST(swf_rows_become_jobs_or_are_counted_by_cause)
{
    read_trace(swf);
    const lattice_trace_job *job = lattice_trace_get_job(trace, 0);
    ck_assert(job->nodes == 6 && job->run_ms == 60500 && job->time_limit_ms == SECONDS(100));
    ck_assert_str_eq(job->user, "7");
    ck_assert_str_eq(job->tenant, "3");

    run(.policy = LATTICE_POLICY_FIFO);
    assert_measure(NODES, 8);
    ck_assert_str_eq(report(LATTICE_REPORT_JOBS),
                     "id,submit,start,end,nodes\n1,10,10,110,3\n2,10,110,170.5,6\n");
    ck_assert(rows_skipped("no_run_time") == 1 && rows_skipped("no_size") == 1);
    ck_assert(rows_skipped("does_not_fit") == 1 && rows_skipped("step") == 1);
    ck_assert_uint_eq(rows_skipped("malformed"), 2);
    assert_contains(report(LATTICE_REPORT_TEXT), "line 10: field 2 is \"soon\"");
}
END_TEST

START_TEST(processors_are_rounded_up_to_nodes)
{
    lattice_trace_options options = { sizeof(options), .processors_per_node = 4 };
    assert_ok(lattice_trace_read(INPUT(swf), &options, &trace, &last_error));
    run();
    assert_measure(NODES, 2);
    ck_assert(outcome_of("1")->nodes == 1 && outcome_of("2")->nodes == 2);
}
END_TEST

START_TEST(a_cluster_of_unknown_size_is_as_large_as_its_largest_job)
{
    read_trace("1 0 0 10 5 -1 -1 5 100 -1 1 1 1" SWF_TAIL);
    run();
    assert_measure(NODES, 5);
    assert_contains(report(LATTICE_REPORT_TEXT), "that of its largest job");
}
END_TEST

START_TEST(sacct_gives_the_jobs_that_ran_and_their_nodes)
{
    read_trace(sacct);
    const lattice_trace_job *job = lattice_trace_get_job(trace, 0);
    ck_assert(job->nodes == 2 && job->cpus == 8 && job->gpus == 4 && job->memory_bytes == 1 << 30);
    ck_assert(job->run_ms == MINUTES(10) && job->time_limit_ms == HOURS(24));
    ck_assert_str_eq(job->user, "ann");
    ck_assert_str_eq(job->tenant, "physics");

    run();
    assert_measure(JOBS, 2);
    assert_measure(NODES, 3);
    ck_assert_uint_eq(outcome_of("5_1")->submit_time_ms - job->submit_time_ms, MINUTES(1));
    ck_assert(rows_skipped("step") == 1 && rows_skipped("never_started") == 2);
    ck_assert(rows_skipped("unfinished") == 1 && rows_skipped("duplicate") == 1);
}
END_TEST

START_TEST(sacct_limits_come_in_all_of_slurms_forms)
{
    static const struct {
        const char *text;
        uint64_t seconds;
    } limits[] = {
        { "90", 5400 },      { "30:15", 1815 },        { "02:30:15", 9015 },
        { "1-2", 93600 },    { "1-02:30", 95400 },     { "1-02:30:15", 95415 },
        { "01:07.875", 67 }, { "Partition_Limit", 0 },
    };
    for (size_t i = 0; i < sizeof(limits) / sizeof(*limits); i++) {
        char text[200];
        snprintf(text, sizeof(text), "JobID|Submit|Elapsed|NNodes|Timelimit|\n1|5|00:07|1.50K|%s|",
                 limits[i].text);
        read_trace(text);
        const lattice_trace_job *job = lattice_trace_get_job(trace, 0);
        ck_assert_uint_eq(job->time_limit_ms, SECONDS(limits[i].seconds));
        ck_assert(job->run_ms == SECONDS(7) && job->nodes == 1536);
    }
}
END_TEST

START_TEST(steps_stand_in_for_a_job_that_has_no_row)
{
    read_trace("JobID|Submit|Start|End|NNodes\n7.0|100|100|130|1\n7.1|140|140|200|2\n");
    run();
    ck_assert_str_eq(report(LATTICE_REPORT_JOBS), "id,submit,start,end,nodes\n7,100,100,200,2\n");
}
END_TEST

START_TEST(our_own_trace_brings_its_nodes_and_shares_them)
{
    read_trace(event_log);
    run();
    ck_assert_str_eq(report(LATTICE_REPORT_JOBS),
                     "id,submit,start,end,nodes\n12,1772323201.25,1772323201.25,1772323269.75,1\n"
                     "abc,1772323202,1772323202,1772326802,1\n");
    assert_measure(GPU_HOURS, 2 * (3600 + 68.5) / 3600);
    assert_measure(NODE_HOURS, 0.5 * (3600 + 68.5) / 3600);
    ck_assert(rows_skipped("unfinished") == 1 && rows_skipped("no_submission") == 1);
    ck_assert(rows_skipped("unknown_event") == 1 && rows_skipped("malformed") == 2);
}
END_TEST

START_TEST(submissions_without_ids_are_paired_with_ends_in_order)
{
    read_trace(
        "{\"ts\": \"2026-03-01T00:00:01Z\", \"type\": \"submit\", \"alloc\": {\"nodes\": 64, "
        "\"gpu_type\": \"GH200\", \"walltime\": \"72h\"}}\n"
        "{\"type\": \"complete\", \"alloc_id\": \"abc-123\", \"duration\": \"68h\"}\n");
    run();
    ck_assert_uint_eq(outcome_of("abc-123")->run_ms, HOURS(68));
    assert_contains(report(LATTICE_REPORT_TEXT), "paired with ends in order: 1");
}
END_TEST

START_TEST(what_is_no_trace_is_refused_with_the_reason)
{
    static const char *const cases[][2] = {
        { " \n", "is empty" },
        { "id,submit\n1,2\n", "no known format" },
        { "; MaxProcs: 4\n", "has no jobs" },
        { "; MaxProcs: 99999999\n", "cannot have 99999999 nodes" },
        { "JobID|Start|End|NNodes\n", "input:1: the header has no column Submit" },
        { "{\"type\":\"submit\",\"ts\":1,\"alloc\":{}}", "not ended" },
        { "\x1f\x8b\x08", "cut short" },
        { "\xff\xfe;", "UTF-16" },
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        ck_assert(lattice_trace_read(INPUT(cases[i][0]), NULL, &trace, &last_error) != LATTICE_OK);
        assert_contains(last_error.message, cases[i][1]);
    }
}
END_TEST

START_TEST(an_inventory_sets_hardware_shares_and_homes)
{
    start_trace(1);
    assert_ok(lattice_trace_read_nodes(trace, INPUT(inventory), &last_error));
    add_job(.id = "first", .tenant = "physics", .gpus = 4, .nodes = 2, .run_ms = HOURS(1));
    add_job(.id = "second", .tenant = "art", .gpus = 1, .submit_time_ms = 1, .run_ms = HOURS(1));
    add_job(.id = "claim", .vcluster = "claims", .submit_time_ms = 1, .run_ms = HOURS(1));
    add_job(.id = "greedy", .gpus = 5, .run_ms = HOURS(1));
    run();
    ck_assert_uint_eq(outcome_of("second")->start_time_ms, HOURS(1));
    ck_assert_uint_eq(rows_skipped("does_not_fit"), 1);
    assert_measure(MAX_CLAIM_WAIT, 0);
    assert_measure(GPU_UTILIZATION, 0.75);
    const lattice_replay_tenant *tenants;
    ck_assert_uint_eq(lattice_replay_get_tenants(replay, &tenants), 3);
    ck_assert(tenants[0].target_share == 0.75 && tenants[1].target_share == 0.125);
    assert_contains(report(LATTICE_REPORT_SUMMARY), "\"wait_time\": 2,");
}
END_TEST

START_TEST(a_bad_inventory_or_fault_is_located_and_changes_nothing)
{
    static const char *const inventories[][2] = {
        { "nodes:\n- names: a\n  cpu: 4\n", "input:3" },
        { "nodes:\n- names: a\n- names: a\n", "input:3: names: node \"a\" is described twice" },
        { "nodes: 4\ntenants:\n  a: {share: 25}\n", "from 0 to 1" },
        { "nodes: 4\nvclusters:\n  a: {nodes: n5}\n", "no node \"n5\"" },
        { "# nothing\n", "is empty" },
    };
    start_trace(1);
    for (size_t i = 0; i < sizeof(inventories) / sizeof(*inventories); i++) {
        ck_assert(lattice_trace_read_nodes(trace, INPUT(inventories[i][0]), &last_error));
        assert_contains(last_error.message, inventories[i][1]);
    }
    assert_fails(lattice_trace_read_faults(
                     trace, INPUT("- {nodes: n1, at: 0}\n- {nodes: n2, at: 1h}"), &last_error),
                 LATTICE_ERR_INVALID, "input:2: nodes: the cluster has no node \"n2\"");
    add_job(.run_ms = 1);
    run();
    assert_measure(NODES, 1);
    assert_measure(JOBS, 1);
}
END_TEST

START_TEST(faults_come_as_outages_or_as_a_log_of_other_machines)
{
    const char *files[] = { "- {nodes: n1, at: 6h, for: 6h}",
                            "faults:\n- {nodes: n1, at: 1970-01-01T07:00, for: 6h}", fault_log };
    start_trace(1);
    add_job(.id = "long", .submit_time_ms = HOURS(1), .run_ms = HOURS(10));
    assert_ok(lattice_trace_read_faults(trace, INPUT(files[_i]), &last_error));
    run();
    ck_assert_uint_eq(outcome_of("long")->start_time_ms, HOURS(13));
    assert_measure(LOST_NODE_HOURS, 6);
}
END_TEST

START_TEST(weights_come_by_vcluster_or_alone)
{
    const char *files[] = { "hpc-batch:\n  fair_share: 0.35 # more\n",
                            "hpc-batch:\nfair_share: 0.35\n", "fair_share: 0.35\n" };
    lattice_replay_weights *weights;
    size_t count;
    assert_ok(lattice_replay_read_weights(INPUT(files[_i]), &weights, &count, &last_error));
    ck_assert_uint_eq(count, 1);
    ck_assert_str_eq(weights->vcluster, _i < 2 ? "hpc-batch" : "");
    ck_assert_double_eq_tol(weights->weights.of[LATTICE_FACTOR_FAIR_SHARE], 0.35, 1e-9);
    ck_assert_double_eq(weights->weights.of[LATTICE_FACTOR_WAIT], 0.20);
    lattice_free(weights);

    assert_fails(
        lattice_replay_read_weights(INPUT("a:\n  fairshare: 1\n"), &weights, &count, &last_error),
        LATTICE_ERR_INVALID, "input:2");
    assert_contains(last_error.hint, "fair_share");
    assert_fails(lattice_replay_read_weights(INPUT("energy: -1\n"), &weights, &count, &last_error),
                 LATTICE_ERR_INVALID, "input:1");
}
END_TEST

static lattice_status read_replay_and_report(const char *text)
{
    lattice_trace *read = NULL;
    lattice_replay *outcome = NULL;
    char *page = NULL;
    lattice_status status = lattice_trace_read(INPUT(text), NULL, &read, &last_error);
    if (status == LATTICE_OK)
        status = lattice_trace_read_nodes(read, INPUT(inventory), &last_error);
    if (status == LATTICE_OK)
        status = lattice_trace_read_faults(read, INPUT(fault_log), &last_error);
    if (status == LATTICE_OK)
        status = lattice_replay_run(read, NULL, &outcome, &last_error);
    if (status == LATTICE_OK)
        status = lattice_replay_dup_report(outcome, NULL, LATTICE_REPORT_PAGE, &page, &last_error);
    lattice_free(page);
    lattice_replay_free(outcome);
    lattice_trace_free(read);
    return status;
}

START_TEST(each_lack_of_memory_is_reported)
{
    const char *traces[] = { swf, sacct, event_log };
    for (size_t successes = 0;; successes++) {
        fail_allocation_after(successes);
        lattice_status status = read_replay_and_report(traces[_i]);
        if (!allocation_failed()) {
            assert_ok(status);
            break;
        }
        ck_assert_msg(status == LATTICE_ERR_NOMEM, "allocation %zu: %s", successes,
                      lattice_status_name(status));
    }
}
END_TEST

START_TEST(damaged_traces_are_read_or_refused)
{
    const char *original = (const char *[]){ swf, sacct, event_log }[_i];
    static const char characters[] = "0199.-|:; \n\"{}[]";
    uint64_t seed = 1, accepted = 0;
    for (int round = 0; round < 300; round++) {
        char text[2048];
        snprintf(text, sizeof(text), "%s", original);
        for (int edits = 0; edits < 4; edits++)
            text[random_below(&seed, strlen(text))] =
                characters[random_below(&seed, sizeof(characters) - 1)];
        lattice_status status = read_replay_and_report(text);
        ck_assert_msg(status == LATTICE_OK || status == LATTICE_ERR_INVALID, "%s",
                      last_error.message);
        accepted += status == LATTICE_OK;
    }
    ck_assert_uint_gt(accepted, 100);
}
END_TEST

START_TEST(a_size_in_the_header_is_never_read_in_part)
{
    static const char *const headers[] = { "; MaxProcs: 1,024", "; MaxProcs: 1 024",
                                           "; MaxNodes: 4k" };
    for (size_t i = 0; i < sizeof(headers) / sizeof(*headers); i++)
        assert_fails(lattice_trace_read(INPUT(headers[i]), NULL, &trace, &last_error),
                     LATTICE_ERR_INVALID, "has no plain number");
    read_trace("; MaxNodes: -1\n; MaxProcs = 12 (batch; 16 in all)\n"
               "1 0 0 10 5 -1 -1 5 100 -1 1 1 1" SWF_TAIL);
    run();
    assert_measure(NODES, 12);
}
END_TEST

START_TEST(swf_logs_that_were_joined_badly_are_counted)
{
    read_trace("1 0 0 10 2 -1 -1 2 100 -1 1 1 1" SWF_TAIL
               "2 5 0 10 1 0 0 10 2 -1 -1 2 100 -1 1 1 1" SWF_TAIL
               "1 0 0 10 2 -1 -1 2 100 -1 1 1 1" SWF_TAIL
               "1 70 0 10 2 -1 -1 2 100 -1 1 1 1" SWF_TAIL);
    run();
    assert_measure(JOBS, 2);
    ck_assert(rows_skipped("malformed") == 1 && rows_skipped("duplicate") == 1);
}
END_TEST

START_TEST(an_absurd_job_does_not_size_the_cluster)
{
    read_trace("1 0 0 10 2 -1 -1 2 100 -1 1 1 1" SWF_TAIL
               "2 0 0 10 4294967295 -1 -1 -1 100 -1 1 1 1" SWF_TAIL);
    run();
    assert_measure(NODES, 2);
    ck_assert_uint_eq(rows_skipped("does_not_fit"), 1);
}
END_TEST

START_TEST(a_row_behind_nul_bytes_is_counted)
{
    char text[700];
    int size = snprintf(text, sizeof(text),
                        "JobID|Submit|Elapsed|NNodes\n1|5|7|1%600s\n%c2|5|7|1\n", "", 0);
    lattice_replay_input input = { sizeof(input), .bytes = text, .byte_count = (size_t)size };
    assert_ok(lattice_trace_read(&input, NULL, &trace, &last_error));
    run();
    assert_contains(report(LATTICE_REPORT_TEXT), "line 3: it has a NUL byte");
}
END_TEST

START_TEST(sacct_names_a_change_of_clocks_and_a_list_that_is_cut)
{
    read_trace("JobID|Submit|Start|End|NNodes|NodeList\n"
               "1|2026-10-25T01:00|2026-10-25T02:50|2026-10-25T02:10|1|a\n"
               "2|2026-10-25T01:00|2026-10-25T04:00|2026-10-25T05:00|1|a\n"
               "3|2026-10-25T01:00|2026-10-25T04:00|2026-10-25T05:00|4|n[1-+\n");
    run();
    assert_contains(report(LATTICE_REPORT_TEXT), "line 2: End is before Start");
    assert_contains(report(LATTICE_REPORT_TEXT), "NodeList cannot be read on line 4");
}
END_TEST

START_TEST(json_values_are_not_rounded_or_taken_as_false)
{
    static const char *const cases[][2] = {
        { "\"gpus\":0.25", "\"gpus\" is not a whole number" },
        { "\"shared\":\"true\"", "\"shared\" is neither true nor false" },
        { "\"no_preempt\":1", "\"no_preempt\" is neither true nor false" },
    };
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        char text[200];
        snprintf(text, sizeof(text), "{\"type\":\"submit\",\"ts\":1,\"alloc\":{%s}}", cases[i][0]);
        assert_fails(lattice_trace_read(INPUT(text), NULL, &trace, &last_error),
                     LATTICE_ERR_INVALID, "could not be read");
        assert_contains(last_error.hint, cases[i][1]);
    }
}
END_TEST

START_TEST(json_nodes_with_no_hardware_suit_any_job)
{
    read_trace("{\"type\":\"node\",\"name\":\"a\"}\n"
               "{\"type\":\"submit\",\"ts\":1,\"alloc\":{\"id\":1,\"cpus\":2}}\n"
               "{\"type\":\"complete\",\"alloc_id\":1,\"duration\":5}\n");
    run();
    assert_measure(JOBS, 1);
}
END_TEST

START_TEST(a_fault_with_an_unclear_time_is_refused)
{
    start_trace(1);
    assert_fails(
        lattice_trace_read_faults(trace, INPUT("- nodes: n1\n  at: 1h\n  for:\n"), &last_error),
        LATTICE_ERR_INVALID, "for: this has no value");
    assert_fails(
        lattice_trace_read_faults(trace, INPUT("- {nodes: n1, at: 01/03/2026}"), &last_error),
        LATTICE_ERR_INVALID, "neither a duration nor a date");
    assert_contains(last_error.hint, "2026-03-02T08:00");
}
END_TEST

START_TEST(sacct_jobs_share_the_nodes_of_an_inventory)
{
    read_trace("JobID|Partition|Submit|Elapsed|NNodes|NodeList|AllocTRES\n"
               "1|gpu|5|60|1|a|cpu=4,gres/gpu=1,mem=1G,node=1\n"
               "2|gpu|5|60|1|a|cpu=4,gres/gpu=1,mem=1G,node=1\n");
    const char *shared = "nodes: [{names: a, cpus: 8, memory: 4G, gpus: 2}]\n"
                         "vclusters: {gpu: {shared: true}}";
    assert_ok(lattice_trace_read_nodes(trace, INPUT(shared), &last_error));
    run();
    assert_measure(MAX_WAIT, 0);
    assert_measure(GPU_UTILIZATION, 1);
}
END_TEST

void add_tests(TCase *tests)
{
    use_fixture(tests);
    tcase_add_test(tests, swf_rows_become_jobs_or_are_counted_by_cause);
    tcase_add_test(tests, processors_are_rounded_up_to_nodes);
    tcase_add_test(tests, a_cluster_of_unknown_size_is_as_large_as_its_largest_job);
    tcase_add_test(tests, sacct_gives_the_jobs_that_ran_and_their_nodes);
    tcase_add_test(tests, sacct_limits_come_in_all_of_slurms_forms);
    tcase_add_test(tests, steps_stand_in_for_a_job_that_has_no_row);
    tcase_add_test(tests, our_own_trace_brings_its_nodes_and_shares_them);
    tcase_add_test(tests, submissions_without_ids_are_paired_with_ends_in_order);
    tcase_add_test(tests, what_is_no_trace_is_refused_with_the_reason);
    tcase_add_test(tests, an_inventory_sets_hardware_shares_and_homes);
    tcase_add_test(tests, a_bad_inventory_or_fault_is_located_and_changes_nothing);
    tcase_add_loop_test(tests, faults_come_as_outages_or_as_a_log_of_other_machines, 0, 3);
    tcase_add_loop_test(tests, weights_come_by_vcluster_or_alone, 0, 3);
    tcase_add_loop_test(tests, each_lack_of_memory_is_reported, 0, 3);
    tcase_add_loop_test(tests, damaged_traces_are_read_or_refused, 0, 3);
    tcase_add_test(tests, a_size_in_the_header_is_never_read_in_part);
    tcase_add_test(tests, swf_logs_that_were_joined_badly_are_counted);
    tcase_add_test(tests, an_absurd_job_does_not_size_the_cluster);
    tcase_add_test(tests, a_row_behind_nul_bytes_is_counted);
    tcase_add_test(tests, sacct_names_a_change_of_clocks_and_a_list_that_is_cut);
    tcase_add_test(tests, json_values_are_not_rounded_or_taken_as_false);
    tcase_add_test(tests, json_nodes_with_no_hardware_suit_any_job);
    tcase_add_test(tests, a_fault_with_an_unclear_time_is_refused);
    tcase_add_test(tests, sacct_jobs_share_the_nodes_of_an_inventory);
}
