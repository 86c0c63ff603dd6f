/* A scheduler inside a toy resource manager, which runs five jobs on six nodes in simulated time.
 *
 *     cc scheduler.c $(pkg-config --cflags --libs lattice-engines)
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <lattice/scheduler.h>

#define MINUTE_MS UINT64_C(60000)
#define JOB_COUNT 5

static struct job {
    uint32_t nodes;
    uint64_t minutes;
    uint64_t submit_minute;
    uint32_t priority_class;
    uint64_t end_minute; /* 0 while it waits. */
} jobs[JOB_COUNT] = {
    { 4, 60, 0, 0, 0 }, { 6, 30, 0, 0, 0 },  { 2, 120, 0, 0, 0 },
    { 2, 45, 0, 0, 0 }, { 3, 10, 20, 5, 0 },
};

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

static void describe_cluster(lattice_scheduler *scheduler)
{
    const char *names[] = { "a1", "a2", "a3", "b1", "b2", "b3" };
    for (size_t i = 0; i < 6; i++) {
        lattice_scheduler_node node = { .size = sizeof(node), .name = names[i], .gpu_count = 4 };
        node.topology_group = i < 3 ? "rack-a" : "rack-b";
        check(lattice_scheduler_set_node(scheduler, &node, &error));
    }
    for (uint64_t id = 0; id < JOB_COUNT; id++) {
        lattice_scheduler_job job = { .size = sizeof(job), .id = id, .min_nodes = jobs[id].nodes };
        job.time_limit_ms = jobs[id].minutes * MINUTE_MS;
        job.submit_time_ms = job.begin_time_ms = jobs[id].submit_minute * MINUTE_MS;
        job.priority_class = jobs[id].priority_class;
        check(lattice_scheduler_check_job(scheduler, &job, &error));
        check(lattice_scheduler_add_job(scheduler, &job, &error));
    }
}

static void start_jobs(lattice_scheduler *scheduler, uint64_t minute)
{
    const lattice_placement *placements;
    size_t count;
    check(lattice_scheduler_step(scheduler, minute * MINUTE_MS, &placements, &count, &error));
    for (size_t i = 0; i < count; i++) {
        uint64_t id = placements[i].job_id;
        jobs[id].end_minute = minute + jobs[id].minutes;
        printf("minute %3" PRIu64 ": job %" PRIu64 " starts on", minute, id);
        for (const char *const *node = placements[i].nodes; *node; node++)
            printf(" %s", *node);
        printf("\n");
    }
}

/* A real manager would requeue each victim once its processes are gone. */
static size_t stop_victims(lattice_scheduler *scheduler, uint64_t minute)
{
    const lattice_preemption *preemptions;
    size_t count = lattice_scheduler_get_preemptions(scheduler, &preemptions);
    for (size_t i = 0; i < count; i++) {
        uint64_t id = preemptions[i].job_id;
        printf("minute %3" PRIu64 ": job %" PRIu64 " makes way for job %" PRIu64 "\n", minute, id,
               preemptions[i].for_id);
        jobs[id].end_minute = 0;
        check(lattice_scheduler_requeue_job(scheduler, id, &error));
    }
    return count;
}

static void explain_waits(lattice_scheduler *scheduler)
{
    for (uint64_t id = 0; id < JOB_COUNT; id++) {
        const lattice_explanation *why;
        check(lattice_scheduler_explain(scheduler, id, &why, &error));
        if (why->reason != LATTICE_WAIT_NONE)
            printf("            job %" PRIu64 " waits for %s, until minute %" PRIu64 "\n", id,
                   lattice_wait_reason_name(why->reason), why->expected_start_ms / MINUTE_MS);
    }
}

int main(void)
{
    lattice_scheduler *scheduler;
    check(lattice_scheduler_new(NULL, &scheduler, &error));
    describe_cluster(scheduler);
    for (uint64_t minute = 0, finished = 0; finished < JOB_COUNT; minute++) {
        for (uint64_t id = 0; minute > 0 && id < JOB_COUNT; id++) {
            if (jobs[id].end_minute == minute) {
                check(lattice_scheduler_remove_job(scheduler, id, &error));
                finished++;
            }
        }
        do
            start_jobs(scheduler, minute);
        while (stop_victims(scheduler, minute));
        if (minute == 0)
            explain_waits(scheduler);
    }
    lattice_scheduler_free(scheduler);
    return EXIT_SUCCESS;
}
