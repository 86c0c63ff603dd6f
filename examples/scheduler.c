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
    uint64_t end_minute; /* 0 until it starts. */
} jobs[JOB_COUNT] = { { 4, 60, 0 }, { 6, 30, 0 }, { 2, 120, 0 }, { 2, 45, 0 }, { 3, 10, 0 } };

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
        job.priority_class = id < 2 ? 5 : 0;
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
    for (uint64_t id = 0; count > 0 && id < JOB_COUNT; id++) {
        if (jobs[id].end_minute == 0) {
            lattice_wait_reason reason;
            check(lattice_scheduler_get_reason(scheduler, id, &reason, &error));
            printf("            job %" PRIu64 " waits: %s\n", id, lattice_wait_reason_name(reason));
        }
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
        start_jobs(scheduler, minute);
    }
    lattice_scheduler_free(scheduler);
    return EXIT_SUCCESS;
}
