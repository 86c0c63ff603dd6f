/* Saving and restoring, also of damaged bytes and without memory. */
#include "base/macros.h"
#include "fixture.h"

struct saved {
    char *bytes;
    size_t size;
};

static struct saved save(void)
{
    void *bytes;
    size_t size;
    assert_ok(lattice_scheduler_save(scheduler, &bytes, &size, &last_error));
    return (struct saved){ bytes, size };
}

static lattice_status replace_with(const char *bytes, size_t size)
{
    lattice_scheduler *restored;
    TRY(lattice_scheduler_restore(bytes, size, &restored, &last_error));
    lattice_scheduler_free(scheduler);
    scheduler = restored;
    return LATTICE_OK;
}

static lattice_status set_network(void)
{
    const lattice_scheduler_group *groups[] = {
        SIZED(lattice_scheduler_group, .name = "a", .parent = "top", .adjacent = NAMES("b")), NULL
    };
    return lattice_scheduler_set_network(scheduler, groups, &last_error);
}

static void add_one_of_everything(void)
{
    add_nodes("a", 3, .topology_group = "a", .conformance_group = "v1", .gpu_type = "h100",
              .gpu_count = 4, .features = NAMES("ib", "nvme"));
    add_nodes("b", 2, .cpus = 8);
    set_availability("b2", LATTICE_UNAVAILABLE);
    set_trust("a2", .score = 0.995, .suspect_gpus = 1, .held_gpus = 2);
    set_tenant(.name = "physics", .max_nodes = 4, .target_share = 0.5);
    run_on(NAMES("a1"), .id = 1, .time_limit_ms = MINUTES(30));
    submit(.id = 2, .tenant = "physics", .min_nodes = 3, .features = NAMES("ib|cxi"));
    submit(.id = 3, .time_limit_ms = MINUTES(5), .required_nodes = NAMES("a3"), .nice = 3);
    submit(.id = 4, .flags = HELD, .excluded_nodes = NAMES("a2"));
    submit(.id = 5, .begin_time_ms = MINUTES(99));

    set(vcluster, .name = "v", .flags = LATTICE_VCLUSTER_SHARED | LATTICE_VCLUSTER_NO_LEND);
    set(user, .tenant = "physics", .name = "ann", .max_gpus = 9, .share = 2);
    set(booking, .name = "later", .nodes = NAMES("b1", "v1"), .start_time_ms = HOURS(900));
    assert_ok(set_network());
    add_run_time("bo", MINUTES(3));
    add_nodes("v", 1, .home = "v", .cpus = 2, .power_watts = 5);
    run_on(NAMES("v1"), .id = 6, .vcluster = "v");
    run_on(NAMES("v1"), .id = 7, .vcluster = "v");
    submit(.id = 8, .vcluster = "v", .priority_class = 1, .time_limit_ms = 1,
           .required_nodes = NAMES("v1"));

    set(vcluster, .name = "e", .flags = LATTICE_VCLUSTER_NO_LEND);
    add_nodes("e", 2, .home = "e", .features = NAMES("e"), .cxl_memory_bytes = 9);
    assert_ok(lattice_scheduler_set_locality(
        scheduler, "e1", SIZED(lattice_scheduler_locality, .of_free = { 1, 0.5 }), &last_error));
    run_on(NAMES("e1", "e2"), .id = 90, .vcluster = "e", .features = NAMES("e"),
           .flags = LATTICE_SCHEDULER_JOB_ELASTIC);
    set_progress(90, .saved_time_ms = 5, .checkpoint_risk = 0.5);
    assert_ok(lattice_scheduler_set_wanted_nodes(scheduler, 90, 3, &last_error));
}

static void assert_decides_as_usual(void)
{
    assert_step(MINUTES(1), "3:a3");
    assert_preempted("7 for 8 by priority");
    assert_reservation(2, "a1,a2,a3 at 30");
    assert_reason(4, "held");
    assert_reason(5, "begin_time");
}

START_TEST(restored_scheduler_saves_the_same_bytes_and_carries_on)
{
    add_one_of_everything();
    struct saved first = save();
    assert_ok(replace_with(first.bytes, first.size));
    struct saved second = save();
    ck_assert_uint_eq(first.size, second.size);
    ck_assert_mem_eq(first.bytes, second.bytes, first.size);
    assert_decides_as_usual();
    lattice_free(first.bytes);
    lattice_free(second.bytes);
}
END_TEST

/* Bytes of the first format, which every later release must read. */
START_TEST(first_format_is_read)
{
    static const char bytes[] = "lattice-scheduler 1 "
                                "1 1 0 0 3 1 0 0 0 0 0 0 0 1 0 0 0 0 0 "
                                "1 2 n10 0 0 0 0 8 0 0 0 1 0 0 0 0 "
                                "0 0 0 0 "
                                "1 0 0 0 0 8 0 0 0 0 0 0 0 0 1 1 0 0 0 0 0 0 0 0 0 0 0 0 0 "
                                "1 42 0 0 0 0 0 0 0 ";
    assert_ok(replace_with(bytes, sizeof(bytes) - 1));
    assert_step(0, "42:n1");
}
END_TEST

START_TEST(newer_format_and_foreign_bytes_are_told_apart)
{
    assert_fails(replace_with("lattice-scheduler 3 ", 20), LATTICE_ERR_UNSUPPORTED, "format 3");
    assert_fails(replace_with("", 0), LATTICE_ERR_CORRUPT, "not a saved scheduler");
}
END_TEST

START_TEST(bytes_of_any_other_length_are_refused)
{
    add_one_of_everything();
    struct saved saved = save();
    for (size_t size = 0; size < saved.size; size++)
        ck_assert_int_eq(replace_with(saved.bytes, size), LATTICE_ERR_CORRUPT);

    char longer[8192];
    ck_assert_uint_lt(saved.size, sizeof(longer));
    memcpy(longer, saved.bytes, saved.size);
    longer[saved.size] = '0';
    ck_assert_int_eq(replace_with(longer, saved.size + 1), LATTICE_ERR_CORRUPT);
    lattice_free(saved.bytes);
}
END_TEST

START_TEST(damaged_bytes_are_refused_or_give_a_scheduler_that_works)
{
    add_one_of_everything();
    struct saved saved = save();
    for (size_t at = 0; at < saved.size; at++) {
        char original = saved.bytes[at];
        static const char replacements[] = "0129 a\xff";
        for (size_t i = 0; i < sizeof(replacements); i++) {
            saved.bytes[at] = replacements[i];
            if (replace_with(saved.bytes, saved.size) != LATTICE_OK)
                continue;
            step_at(MINUTES(100));
            lattice_reservation reservation;
            for (uint64_t id = 0; id < 10; id++)
                lattice_scheduler_get_reservation(scheduler, id, &reservation, NULL);
        }
        saved.bytes[at] = original;
    }
    lattice_free(saved.bytes);
}
END_TEST

enum call {
    ADD_NODE,
    UPDATE_NODE,
    SET_TENANT,
    CHECK_JOB,
    ADD_JOB,
    ADD_RUNNING_JOB,
    STEP,
    GET_REASON,
    GET_RESERVATION,
    SET_VCLUSTER,
    SET_USER,
    SET_BOOKING,
    SET_NETWORK,
    ADD_USAGE,
    UPDATE_JOB,
    SET_STOPPING,
    ADD_GROWN_JOB,
    SET_PROGRESS,
    EXPLAIN,
    SAVE,
    RESTORE,
    CALL_COUNT,
};

static lattice_status make_call(enum call call, struct saved saved)
{
    lattice_error *error = &last_error;
    const lattice_scheduler_job *job =
        JOB(.id = 9, .tenant = "new", .features = NAMES("ib"), .required_nodes = NAMES("a2"));
    const lattice_placement *placements;
    size_t count;
    void *bytes;

    switch (call) {
    case ADD_NODE:
    case UPDATE_NODE:
        return lattice_scheduler_set_node(scheduler,
                                          NODE(.name = call == ADD_NODE ? "c1" : "a2",
                                               .topology_group = "c", .conformance_group = "v2",
                                               .features = NAMES("cxi")),
                                          error);
    case SET_TENANT:
        return lattice_scheduler_set_tenant(scheduler, TENANT(.name = "new"), error);
    case CHECK_JOB:
        return lattice_scheduler_check_job(scheduler, job, error);
    case ADD_JOB:
        return lattice_scheduler_add_job(scheduler, job, error);
    case ADD_RUNNING_JOB:
        return lattice_scheduler_add_running_job(scheduler, job, NAMES("a2"), 0, error);
    case STEP:
        return lattice_scheduler_step(scheduler, MINUTES(100), &placements, &count, error);
    case GET_REASON:
        return lattice_scheduler_get_reason(scheduler, 2, &(lattice_wait_reason){ 0 }, error);
    case GET_RESERVATION:
        return lattice_scheduler_get_reservation(scheduler, 2, &(lattice_reservation){ 0 }, error);
    case SET_VCLUSTER:
        return lattice_scheduler_set_vcluster(
            scheduler, SIZED(lattice_scheduler_vcluster, .name = "new"), error);
    case SET_USER:
        return lattice_scheduler_set_user(scheduler, SIZED(lattice_scheduler_user, .tenant = "new"),
                                          error);
    case SET_BOOKING:
        return lattice_scheduler_set_booking(
            scheduler, SIZED(lattice_scheduler_booking, .name = "later", .nodes = NAMES("a3")),
            error);
    case SET_NETWORK:
        return set_network();
    case ADD_USAGE:
        return lattice_scheduler_add_usage(scheduler, "new", "new", 1, 1, error);
    case UPDATE_JOB:
        return lattice_scheduler_update_job(scheduler, JOB(.id = 3, .nice = 1), error);
    case SET_STOPPING:
        return lattice_scheduler_set_stopping(scheduler, 1, 2, error);
    case ADD_GROWN_JOB:
        return lattice_scheduler_add_running_job(
            scheduler, JOB(.id = 91, .flags = LATTICE_SCHEDULER_JOB_ELASTIC),
            NAMES("a2", "a3", "b1"), 0, error);
    case SET_PROGRESS:
        return lattice_scheduler_set_progress(
            scheduler, 90, SIZED(lattice_scheduler_progress, .checkpoint_ms = 1), error);
    case EXPLAIN:
        return lattice_scheduler_explain(scheduler, 2, &(const lattice_explanation *){ NULL },
                                         error);
    case SAVE:
        TRY(lattice_scheduler_save(scheduler, &bytes, &count, error));
        lattice_free(bytes);
        return LATTICE_OK;
    default:
        return replace_with(saved.bytes, saved.size);
    }
}

START_TEST(call_that_runs_out_of_memory_changes_nothing)
{
    add_one_of_everything();
    struct saved before = save();
    size_t successes = 0;
    for (;; successes++) {
        assert_ok(replace_with(before.bytes, before.size));
        fail_allocation_after(successes);
        lattice_status status = make_call(_i, before);
        bool ran_out = allocation_failed();
        ck_assert_int_eq(status, ran_out ? LATTICE_ERR_NOMEM : LATTICE_OK);
        if (!ran_out)
            break;
        struct saved after = save();
        ck_assert_uint_eq(after.size, before.size);
        ck_assert_mem_eq(after.bytes, before.bytes, before.size);
        lattice_free(after.bytes);
        assert_decides_as_usual();
    }
    ck_assert_uint_gt(successes, 0);
    lattice_free(before.bytes);
}
END_TEST

void add_tests(TCase *tests)
{
    use_fresh_scheduler(tests);
    tcase_add_test(tests, restored_scheduler_saves_the_same_bytes_and_carries_on);
    tcase_add_test(tests, first_format_is_read);
    tcase_add_test(tests, newer_format_and_foreign_bytes_are_told_apart);
    tcase_add_test(tests, bytes_of_any_other_length_are_refused);
    tcase_add_test(tests, damaged_bytes_are_refused_or_give_a_scheduler_that_works);
    tcase_add_loop_test(tests, call_that_runs_out_of_memory_changes_nothing, 0, CALL_COUNT);
}
