/* Tracing the jobs that a GPU touched, and planning their reruns. */
#include <inttypes.h>

#include "history.h"

#define AFTER(id) "'depends_on': {'id': " #id "}"
#define AFTER_ARRAY(id, condition) \
    "'depends_on': {'id': " #id ", 'whole_array': true, 'condition': '" condition "'}"

enum {
    MOST_JOBS = 2000
};

static struct lattice__trace trace;
static struct lattice__plan plan;

static lattice_status run_trace(const char *uuid, uint64_t since_ms, uint64_t until_ms)
{
    trace = (struct lattice__trace){ &arena, uuid, since_ms, until_ms };
    lattice__trace_copy_live(&trace, state);
    return arena.failed ? LATTICE_ERR_NOMEM : lattice__trace_run(&trace, history, &last_error);
}

static const char *traced(uint64_t since_ms, uint64_t until_ms)
{
    catch_up();
    assert_ok(run_trace("a", since_ms, until_ms));
    const char *ids = "";
    for (size_t i = 0; i < trace.count; i++)
        ids = lattice__arena_format(&arena, "%s%s%" PRIu64, ids, i ? " " : "", trace.found[i]->id);
    return ids;
}

static void run(uint64_t id, const char *node, int exit_code, int time_ms)
{
    start_attempt(state, id, node, time_ms);
    finish_with(state, id, exit_code, time_ms + 10, "");
}

static lattice_status find_no_blob(void *unused, ProtobufCBinaryData name,
                                   ProtobufCBinaryData *blob, lattice_error *error)
{
    (void)unused, (void)name, (void)error;
    *blob = (ProtobufCBinaryData){ 0 };
    return LATTICE_OK;
}

static lattice_status count_fates(void *unused, uint64_t id, bool is_array,
                                  struct lattice__fates *fates, lattice_error *error)
{
    (void)unused;
    return is_array ? lattice__index_count_array_fates(history, id, fates, error)
                    : lattice__index_count_fates(history, id, 1, fates, error);
}

static void open_cases(void)
{
    traced(1, 0);
    plan = (struct lattice__plan){
        &arena,       lattice__arena_calloc(&arena, trace.count, sizeof(*plan.cases)),
        trace.count,  0,
        find_no_blob, count_fates
    };
    for (size_t i = 0; i < plan.count; i++) {
        struct lattice__case *each = &plan.cases[i];
        each->touched = *trace.found[i];
        assert_ok(lattice__trace_read_case(&trace, history, each, &last_error));
        const struct lattice__allocation *job = lattice__state_allocation(state, each->touched.id);
        if (job) {
            PB(StoredAllocation) stored = lattice__allocation_store(job);
            each->job = lattice__message_copy(&arena, &stored);
            each->array_fates = job->array ? &job->array->fates : NULL;
        }
    }
}

/* A letter for each job: Requeued, Already, Not needed, Blocked or Deferred. */
static const char *requeue(void)
{
    open_cases();
    assert_ok(lattice__plan_make(&plan, &last_error));
    if (plan.rerun.n_steps) {
        lattice_command command;
        plan.rerun.recall->uuid = "a";
        assert_ok(lattice__command_pack(&PB_COMMAND(RERUN, .rerun = &plan.rerun, .time_ms = 1000),
                                        &command, &last_error));
        assert_ok(apply(state, command));
    }
    char *letters = lattice__arena_calloc(&arena, plan.count + 1, 1);
    for (size_t i = 0; i < plan.count; i++)
        letters[i] = "?RANBD"[plan.cases[i].outcome];
    return letters;
}

static const struct lattice__allocation *rerun_of(uint64_t id)
{
    return lattice__state_allocation(state, lattice__state_mark(state, id)->rerun_as);
}

START_TEST(the_window_takes_each_attempt_that_overlaps_it)
{
    for (int time_ms = 100; time_ms <= 300; time_ms += 100)
        run(submit_with(state, "'name': 'x'"), "n1", 0, time_ms);
    run(submit_with(state, "'name': 'elsewhere'"), "n2", 0, 200);
    start_attempt(state, submit_with(state, "'name': 'live'"), "n1", 400);
    ck_assert_str_eq(traced(110, 0), "1 2 3 5");
    ck_assert_str_eq(traced(111, 301), "2 3");
    ck_assert_str_eq(traced(111, 300), "2");
}
END_TEST

START_TEST(cancelling_a_job_that_waits_again_does_not_stretch_its_attempt)
{
    run(submit_with(state, "'lifecycle': {'requeue': 'always'}"), "n1", 1, 100);
    assert_ok(APPLY(state, "{'time_ms': 500, 'cancel': {'id': 1}}"));
    ck_assert_str_eq(traced(200, 0), "");
    ck_assert_str_eq(traced(100, 0), "1");
}
END_TEST

START_TEST(a_gpu_touches_a_reactive_job_only_while_its_node_is_part_of_that)
{
    run_resized();
    ck_assert_str_eq(traced(1, 200), "");
    ck_assert_str_eq(traced(250, 0), "1");
    ck_assert_str_eq(traced(301, 0), "");
}
END_TEST

static bool rests_on(const PB(StoredAllocation) *job, const PB(StoredAllocation) *other)
{
    const PB(AllocationSpec) *spec = job->submission->spec;
    bool rests = job->submission->parent == other->id;
    for (size_t i = 0; i < spec->n_depends_on; i++) {
        const PB(Dependency) *each = spec->depends_on[i];
        bool is_other_task = each->whole_array && job->array_id &&
                             job->array_index != other->array_index &&
                             each->condition == PB_ENUM(CONDITION, CORRESPONDING);
        rests |= each->id == (each->whole_array ? other->array_id : other->id) && !is_other_task &&
                 each->condition != PB_ENUM(CONDITION, MUTEX);
    }
    return rests;
}

static bool had_card(const PB(StoredAllocation) *job, const char *uuid)
{
    bool had = false;
    for (size_t i = 0; i < job->n_gpu_uuids; i++)
        had |= strcmp(job->gpu_uuids[i], uuid) == 0;
    return had && !job->never_started && !*job->submission->replay_gpu;
}

START_TEST(a_trace_finds_what_a_search_of_every_record_finds)
{
    uint64_t seed = (uint64_t)_i;
    size_t found_count = 0;
    for (int step = 0; step < 1500; step++) {
        lattice_command command = random_any_command(&seed, state);
        PB(Command) *read;
        assert_ok(lattice__command_unpack(&arena, &command, &read, &last_error));
        lattice_free(command.data);
        read->time_ms++; /* An attempt that starts at 0 counts as none. */
        assert_ok(lattice__command_pack(read, &command, &last_error));
        apply(state, command);
    }
    ck_assert_uint_lt(state->records->last_id, MOST_JOBS);
    lattice_ledger_entry entries[2 * MOST_JOBS];
    size_t count = lattice_state_get_entries(state, entries, ARRAY_LENGTH(entries));
    const PB(StoredAllocation) *records[3 * MOST_JOBS];
    size_t record_count = 0;
    for (size_t i = 0; i < count; i++) {
        PB(LedgerRecord) *record;
        assert_ok(
            lattice__record_unpack(&arena, entries[i].data, entries[i].size, &record, &last_error));
        if (lattice__record_run(record))
            records[record_count++] = lattice__record_run(record);
    }
    LIST_FOR_EACH (job, &state->records->allocations, struct lattice__allocation, link) {
        PB(StoredAllocation) stored = lattice__allocation_store(job);
        records[record_count++] = lattice__message_copy(&arena, &stored);
    }
    catch_up();

    LIST_FOR_EACH (card, &state->records->cards, struct lattice__card, link) {
        const PB(StoredAllocation) *touched[MOST_JOBS];
        size_t touched_count = 0;
        for (uint64_t id = 1; id <= state->records->last_id; id++) {
            const PB(StoredAllocation) *hit = NULL;
            for (size_t i = 0; i < record_count; i++) {
                for (size_t j = 0; records[i]->id == id && j <= touched_count; j++) {
                    if (j < touched_count ? rests_on(records[i], touched[j])
                                          : had_card(records[i], card->uuid))
                        hit = records[i];
                }
            }
            touched[touched_count] = hit;
            touched_count += hit != NULL;
        }
        assert_ok(run_trace(card->uuid, 1, 0));
        ck_assert_uint_eq(trace.count, touched_count);
        for (size_t i = 0; i < touched_count; i++)
            ck_assert_uint_eq(trace.found[i]->id, touched[i]->id);
        found_count += touched_count;
    }
    ck_assert_msg(found_count > 0, "no job had a card, so nothing was tested");
}
END_TEST

START_TEST(reruns_wait_for_each_other_and_for_nothing_that_is_over)
{
    assert_ok(APPLY(state, "{'set_limits': {'finished_allocations': %d}}", _i ? 1 : 100));
    submit_with(state, "'name': 'sound'");
    submit_with(state, AFTER(1));
    submit_with(state, AFTER(2));
    submit_with(state, AFTER(3));
    run(1, "n2", 0, 100);
    run(2, "n1", 0, 200);
    start_attempt(state, 3, "n2", 300);
    ck_assert_str_eq(requeue(), "RRR");
    ck_assert_int_eq(rerun_of(2)->blocker, PB_ENUM(BLOCKER, UNSPECIFIED));
    ck_assert_uint_eq(rerun_of(3)->waits->awaited_id, rerun_of(2)->id);
    ck_assert_uint_eq(rerun_of(4)->waits->awaited_id, rerun_of(3)->id);
    ck_assert_str_eq(requeue(), "AAA");

    finish_with(state, 3, 143, 400, "");
    run(rerun_of(2)->id, "n2", 0, 2000);
    run(rerun_of(3)->id, "n2", 0, 2100);
    uint64_t late = submit_with(state, "'depends_on': {'id': 2, 'state': 'Met'}");
    ck_assert_str_eq(requeue(), "AAAR");
    ck_assert(lattice__is_live(rerun_of(late)) && !rerun_of(late)->blocker);
}
END_TEST

START_TEST(a_job_that_started_over_is_left_alone_but_not_what_saw_its_first_attempt)
{
    submit_with(state, "'name': 'moved'");
    submit_with(state, "'depends_on': {'id': 1, 'condition': 'started'}");
    submit_with(state, AFTER(1));
    start_attempt(state, 1, "n1", 100);
    run(2, "n2", 0, 110);
    believe(state, "a", "Quarantined", 1, 200);
    finish_with(state, 1, 143, 210, "");
    run(1, "n2", 0, 300);
    run(3, "n2", 0, 400);
    ck_assert_str_eq(requeue(), "NRN");
    ck_assert_str_eq(requeue(), "NANN");
}
END_TEST

START_TEST(what_cannot_be_rerun_holds_back_its_dependents)
{
    assert_ok(APPLY(state, "{'submit': {'owner': {}, 'spec': {}, 'script_key': 'AAAA'}}"));
    submit_with(state, AFTER(1));
    run(1, "n1", 0, 100);
    start_attempt(state, submit_with(state, "'name': 'cancelled'"), "n1", 200);
    assert_ok(APPLY(state, "{'cancel': {'id': 3}}"));
    ck_assert_str_eq(requeue(), "BBB");
    assert_contains(plan.cases[0].note, "no longer kept");
    assert_contains(plan.cases[1].note, "job 1");
    ck_assert(lattice__is_live(lattice__state_allocation(state, 2)));
}
END_TEST

static void run_arrays(int exit_code)
{
    submit_with(state, "'task_group': '0-3%%2'");
    submit_with(state, "'task_group': '0-3', " AFTER_ARRAY(1, "corresponding"));
    submit_with(state, AFTER_ARRAY(1, "success"));
    run(1, "n2", 0, 100);
    run(2, "n1", exit_code, 100);
    run(3, "n1", 0, 200);
}

START_TEST(only_the_touched_tasks_are_rerun_and_what_gathers_them_awaits_the_rest_too)
{
    run_arrays(0);
    ck_assert_str_eq(requeue(), "RRRRR");
    ck_assert_str_eq(rerun_of(2)->submission->spec->task_group->indices, "1-2");
    ck_assert_uint_eq(rerun_of(7)->array_index, 2);
    run(rerun_of(2)->id, "n2", 0, 2000);
    ck_assert(!rerun_of(6)->blocker && rerun_of(7)->blocker);
    run(rerun_of(3)->id, "n2", 0, 2100);
    ck_assert(rerun_of(9)->blocker);
    run(4, "n2", 0, 2200);
    ck_assert(!rerun_of(9)->blocker && lattice__is_live(rerun_of(9)));
    ck_assert_str_eq(requeue(), "AAAAA");
}
END_TEST

START_TEST(what_a_touched_task_made_skip_is_rerun_once_the_rest_has_succeeded)
{
    run_arrays(1);
    ck_assert_str_eq(requeue(), "RRRRB");
    run(4, "n2", _i, 2200);
    ck_assert_str_eq(requeue(), _i ? "AAAAB" : "AAAAR");
    ck_assert(_i || lattice__job_waits(rerun_of(9))->awaited_id == rerun_of(2)->array_id);
}
END_TEST

START_TEST(a_long_chain_is_rerun_in_order_over_several_calls)
{
    run(submit_with(state, "'name': 'first'"), "n1", 0, 100);
    for (int id = 1; id < 1010; id++)
        submit_with(state, "'depends_on': {'id': %d}", id);
    ck_assert_str_eq(requeue() + 998, "RRDDDDDDDDDD");
    ck_assert_str_eq(requeue() + 998, "AARRRRRRRRRR");
    ck_assert_uint_eq(rerun_of(1001)->waits->awaited_id, rerun_of(1000)->id);
}
END_TEST

START_TEST(a_rerun_on_a_gpu_that_stays_in_service_is_not_rerun_again)
{
    run(submit_with(state, "'name': 'x'"), "n1", 0, 100);
    ck_assert_str_eq(requeue(), "R");
    run(2, "n1", 0, 2000);
    ck_assert_str_eq(requeue(), "AN");
}
END_TEST

START_TEST(tracing_and_planning_survive_a_lack_of_memory)
{
    run_arrays(0);
    for (size_t successes = 0;; successes++) {
        lattice__arena_clear(&arena);
        arena.failed = false;
        open_cases();
        OWNED(lattice__arena_clear) struct lattice__arena fresh = { 0 };
        struct lattice__trace again = { &fresh, "a", 1 };
        plan.arena = &fresh;
        fail_allocation_after(successes);
        lattice__trace_copy_live(&again, state);
        lattice_status status =
            fresh.failed ? LATTICE_ERR_NOMEM : lattice__trace_run(&again, history, &last_error);
        if (status == LATTICE_OK)
            status = lattice__plan_make(&plan, &last_error);
        bool has_failed = allocation_failed();
        ck_assert_int_eq(status, has_failed ? LATTICE_ERR_NOMEM : LATTICE_OK);
        if (!has_failed)
            break;
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_gpu_touches_a_reactive_job_only_while_its_node_is_part_of_that);
    tcase_add_test(tests, the_window_takes_each_attempt_that_overlaps_it);
    tcase_add_test(tests, cancelling_a_job_that_waits_again_does_not_stretch_its_attempt);
    tcase_add_loop_test(tests, a_trace_finds_what_a_search_of_every_record_finds, 0, 8);
    tcase_add_loop_test(tests, reruns_wait_for_each_other_and_for_nothing_that_is_over, 0, 2);
    tcase_add_test(tests, a_job_that_started_over_is_left_alone_but_not_what_saw_its_first_attempt);
    tcase_add_test(tests, what_cannot_be_rerun_holds_back_its_dependents);
    tcase_add_test(tests,
                   only_the_touched_tasks_are_rerun_and_what_gathers_them_awaits_the_rest_too);
    tcase_add_loop_test(tests, what_a_touched_task_made_skip_is_rerun_once_the_rest_has_succeeded,
                        0, 2);
    tcase_add_test(tests, a_long_chain_is_rerun_in_order_over_several_calls);
    tcase_add_test(tests, a_rerun_on_a_gpu_that_stays_in_service_is_not_rerun_again);
    tcase_add_test(tests, tracing_and_planning_survive_a_lack_of_memory);
}
