/* A checkpoint broker watches 64 made-up nodes, and says how often a job on all of them should
 * save.
 *
 *     cc broker.c $(pkg-config --cflags --libs lattice-engines)
 */
#include <stdio.h>
#include <stdlib.h>

#include <lattice/broker.h>

#define DAY_MS UINT64_C(86400000)
#define NODE_COUNT 64

static lattice_error error;
static char names[NODE_COUNT][16];

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

static void advise(lattice_broker *broker, uint64_t now_ms, const char *when)
{
    lattice_broker_job job = { .size = sizeof(job), .gpus = 512, .write_ms = 60000 };
    lattice_broker_assessment found;
    lattice_broker_step(broker, now_ms);
    for (int i = 0; i < NODE_COUNT; i++)
        job.failure_rate += lattice_broker_get_failure_rate(broker, names[i]);
    check(lattice_broker_assess(broker, &job, 1, &found, &error));
    printf("%s: every %.0f minutes\n", when, (double)found.interval_ms / 60000);
}

int main(void)
{
    lattice_broker *broker;
    check(lattice_broker_new(NULL, &broker, &error));
    for (int i = 0; i < NODE_COUNT; i++) {
        snprintf(names[i], sizeof(names[i]), "n%d", i);
        check(lattice_broker_set_node(broker, names[i], LATTICE_BROKER_SOUND, 0, &error));
    }
    advise(broker, 0, "At first");
    advise(broker, 30 * DAY_MS, "After a month without a fault");
    for (uint64_t i = 0; i < 20; i++)
        check(lattice_broker_note_fault(broker, names[i], 30 * DAY_MS + i * DAY_MS / 4, &error));
    advise(broker, 35 * DAY_MS, "After 20 faults in 5 days");
    check(lattice_broker_set_node(broker, "n63", LATTICE_BROKER_SUSPECT, 35 * DAY_MS, &error));
    advise(broker, 35 * DAY_MS, "With a suspect node");
    lattice_broker_free(broker);
    return EXIT_SUCCESS;
}
