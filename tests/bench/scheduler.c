/* Times the scheduler alone, and prints the median milliseconds of processor time and the most
 * megabytes resident.
 *
 *     bench-scheduler fill|full NODES JOBS ROUNDS
 */
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include <lattice/scheduler.h>

#include "bench.h"

#define MINUTE_MS UINT64_C(60000)

enum {
    GROUP_SIZE = 128,
    JOB_NODES = 10,
    USERS = 500,
    TENANTS = 20,
    MOST_ROUNDS = 99,
};

struct run {
    lattice_scheduler *scheduler;
    uint64_t seed, next_id, now_ms;
};

static unsigned draw_below(struct run *run, unsigned bound)
{
    run->seed = run->seed * 6364136223846793005 + 1442695040888963407;
    return (unsigned)(run->seed >> 33) % bound;
}

static double processor_ms(void)
{
    struct timespec time;
    require(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time) == 0);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static void add_nodes(struct run *run, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        char name[16], group[16];
        snprintf(name, sizeof(name), "n%u", i);
        snprintf(group, sizeof(group), "g%u", i / GROUP_SIZE);
        lattice_scheduler_node node = { sizeof(node), name, group, "same", .cpus = 8 };
        require(lattice_scheduler_set_node(run->scheduler, &node, &error) == LATTICE_OK);
    }
}

static void submit(struct run *run, unsigned nodes, unsigned priority_class)
{
    char user[16], tenant[16];
    unsigned who = draw_below(run, USERS);
    snprintf(user, sizeof(user), "u%u", who);
    snprintf(tenant, sizeof(tenant), "t%u", who % TENANTS);
    lattice_scheduler_job job = { sizeof(job), run->next_id++, tenant, run->now_ms++,
                                  .user = user };
    job.min_nodes = nodes;
    job.priority_class = priority_class;
    job.time_limit_ms = (30 + draw_below(run, 211)) * MINUTE_MS;
    job.cpus = 1U << draw_below(run, 4);
    require(lattice_scheduler_add_job(run->scheduler, &job, &error) == LATTICE_OK);
    uint64_t last_run_ms = job.time_limit_ms / (1 + draw_below(run, 10));
    require(!lattice_scheduler_add_run_time(run->scheduler, tenant, user, last_run_ms, &error));
}

static size_t step(struct run *run)
{
    const lattice_placement *placements;
    size_t count;
    require(!lattice_scheduler_step(run->scheduler, run->now_ms, &placements, &count, &error));
    return count;
}

/* The step that places every job on an empty cluster. They are smaller if they would not fit. */
static double time_fill(struct run *run, unsigned nodes, unsigned jobs)
{
    /* As on a cluster that is up, the nodes have been arranged for an earlier job. */
    submit(run, 1, 0);
    require(step(run) == 1 && !lattice_scheduler_remove_job(run->scheduler, 0, &error));
    for (unsigned i = 0; i < jobs; i++)
        submit(run, nodes / jobs < JOB_NODES ? nodes / jobs : JOB_NODES, 0);
    double began_ms = processor_ms();
    require(step(run) == jobs);
    return processor_ms() - began_ms;
}

/* A step on a cluster that is 99% full, and then the reason of every job. A step alone stops once
 * nothing more can start, but the reasons take a pass over the whole queue. */
static double time_full(struct run *run, unsigned nodes, unsigned jobs)
{
    unsigned running = nodes / JOB_NODES * 99 / 100;
    for (unsigned i = 0; i < running; i++)
        submit(run, JOB_NODES, 0);
    require(step(run) == running);
    for (unsigned i = 0; i < jobs; i++)
        submit(run, 1U << draw_below(run, 9), draw_below(run, 50) ? 0 : 5);

    double began_ms = processor_ms();
    require(step(run) > 0);
    for (uint64_t id = running; id < run->next_id; id++) {
        lattice_wait_reason reason;
        require(!lattice_scheduler_get_reason(run->scheduler, id, &reason, &error));
    }
    return processor_ms() - began_ms;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **words)
{
    require(count == 5);
    unsigned nodes = (unsigned)strtoul(words[2], NULL, 10);
    unsigned jobs = (unsigned)strtoul(words[3], NULL, 10);
    size_t rounds = strtoul(words[4], NULL, 10);
    require(rounds > 0 && rounds <= MOST_ROUNDS);

    double times_ms[MOST_ROUNDS];
    for (size_t i = 0; i < rounds; i++) {
        struct run run = { .seed = i };
        require(lattice_scheduler_new(NULL, &run.scheduler, &error) == LATTICE_OK);
        add_nodes(&run, nodes);
        times_ms[i] = strcmp(words[1], "fill") == 0 ? time_fill(&run, nodes, jobs)
                                                    : time_full(&run, nodes, jobs);
        lattice_scheduler_free(run.scheduler);
    }
    qsort(times_ms, rounds, sizeof(*times_ms), compare_times);
    struct rusage usage;
    require(getrusage(RUSAGE_SELF, &usage) == 0);
    printf("%f %f\n", times_ms[rounds / 2], (double)usage.ru_maxrss * 1024 / 1e6);
    return EXIT_SUCCESS;
}
