/* One scheduler for each test, and short ways to talk to it. */
#ifndef LATTICE_TESTS_SCHED_FIXTURE_H
#define LATTICE_TESTS_SCHED_FIXTURE_H

#include <lattice/scheduler.h>

#include "../../support/test.h"

#define MINUTES(count) ((count)*UINT64_C(60000))
#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define NODE(...) (&(lattice_scheduler_node){ .size = sizeof(lattice_scheduler_node), __VA_ARGS__ })
#define JOB(...) (&(lattice_scheduler_job){ .size = sizeof(lattice_scheduler_job), __VA_ARGS__ })
#define TENANT(...) \
    (&(lattice_scheduler_tenant){ .size = sizeof(lattice_scheduler_tenant), __VA_ARGS__ })

#define HOURS(count) MINUTES(60 * (count))
#define SIZED(type, ...) (&(type){ .size = sizeof(type), __VA_ARGS__ })
#define HELD LATTICE_SCHEDULER_JOB_HELD
#define NO_PREEMPT LATTICE_SCHEDULER_JOB_NO_PREEMPT
#define TIGHT LATTICE_SCHEDULER_JOB_TIGHT

extern lattice_scheduler *scheduler;

void use_fresh_scheduler(TCase *tests);
/* The same, with jobs in the order of submission and no preemption. */
void use_easy_scheduler(TCase *tests);

/* Adds nodes like `model`, named `prefix` and a number from 1. */
void add_nodes_like(const char *prefix, unsigned count, const lattice_scheduler_node *model);
#define add_nodes(prefix, count, ...) add_nodes_like(prefix, count, NODE(__VA_ARGS__))
#define add_plain_nodes(count) add_nodes("n", count, .cpus = 1)

#define set_node(...) \
    assert_ok(lattice_scheduler_set_node(scheduler, NODE(__VA_ARGS__), &last_error))
#define set_tenant(...) \
    assert_ok(lattice_scheduler_set_tenant(scheduler, TENANT(__VA_ARGS__), &last_error))
#define set(what, ...)                      \
    assert_ok(lattice_scheduler_set_##what( \
        scheduler, SIZED(lattice_scheduler_##what, __VA_ARGS__), &last_error))
#define submit(...) assert_ok(lattice_scheduler_add_job(scheduler, JOB(__VA_ARGS__), &last_error))
/* Adds a job that has run since time 0. */
#define run_on(nodes, ...) \
    assert_ok(lattice_scheduler_add_running_job(scheduler, JOB(__VA_ARGS__), nodes, 0, &last_error))
#define requeue(id) assert_ok(lattice_scheduler_requeue_job(scheduler, id, &last_error))
#define check_job(...) lattice_scheduler_check_job(scheduler, JOB(__VA_ARGS__), &last_error)
#define add_run_time(user, run_ms) \
    assert_ok(lattice_scheduler_add_run_time(scheduler, NULL, user, run_ms, &last_error))
#define assert_deadline(time_ms) \
    ck_assert_uint_eq(lattice_scheduler_get_deadline_ms(scheduler), time_ms)
#define finish(id) assert_ok(lattice_scheduler_remove_job(scheduler, id, &last_error))
#define set_availability(name, availability) \
    assert_ok(lattice_scheduler_set_availability(scheduler, name, availability, &last_error))
#define set_progress(id, ...)                 \
    assert_ok(lattice_scheduler_set_progress( \
        scheduler, id, SIZED(lattice_scheduler_progress, __VA_ARGS__), &last_error))
#define set_trust(name, ...)               \
    assert_ok(lattice_scheduler_set_trust( \
        scheduler, name, SIZED(lattice_scheduler_trust, __VA_ARGS__), &last_error))

/* Such as "1:n1,n2 2:n3". This and the next three lend their text until one is called again. */
const char *step_at(uint64_t now_ms);
/* Those of the last step, such as "1 for 3 by priority, 2 for 0 by booking". */
const char *last_preemptions(void);
/* Those of the last step, such as "1+n2, 2-n3 for 4". */
const char *last_resizes(void);
/* Such as "n1,n2 at 30" in minutes, "n1,n2 open-ended", or "none". */
const char *reservation_of(uint64_t id);
const char *reason_of(uint64_t id);

#define assert_step(now_ms, placements) ck_assert_str_eq(step_at(now_ms), placements)
#define assert_preempted(preemptions) ck_assert_str_eq(last_preemptions(), preemptions)
#define assert_reason(id, reason) ck_assert_str_eq(reason_of(id), reason)
#define assert_reservation(id, reservation) ck_assert_str_eq(reservation_of(id), reservation)

#endif
