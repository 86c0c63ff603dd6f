/* An output monitor watches made-up logits. One row has a NaN, and later a fault sharpens them all.
 *
 *     cc monitor.c $(pkg-config --cflags --libs lattice-engines)
 */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include <lattice/monitor.h>

#define BATCH 8
#define VOCABULARY 1000
#define NAN_STEP 20
#define FAULT_STEP 400

static lattice_error error;

static void check(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "%s. %s\n", error.message, error.hint);
        exit(EXIT_FAILURE);
    }
}

/* A real program would run its model here. */
static void run_model(int step, float logits[BATCH][VOCABULARY])
{
    static uint64_t state = 1;
    float range = step < FAULT_STEP ? 10 : 10.3F;
    for (int row = 0; row < BATCH; row++) {
        for (int token = 0; token < VOCABULARY; token++) {
            state = state * 6364136223846793005 + 1442695040888963407;
            logits[row][token] = range * ((float)(state >> 40) / (1 << 24) - 0.5F);
        }
    }
    if (step == NAN_STEP)
        logits[3][77] = NAN;
}

int main(void)
{
    lattice_detector_options options = { .size = sizeof(options), .false_alarm_rate = 1e-6 };
    lattice_output_monitor *monitor;
    check(lattice_output_monitor_new(&options, &monitor, &error));

    static float logits[BATCH][VOCABULARY];
    lattice_tensor batch = {
        .size = sizeof(batch),
        .data = logits,
        .rows = BATCH,
        .columns = VOCABULARY,
        .dtype = LATTICE_DTYPE_FLOAT32,
    };
    for (int step = 0; step < FAULT_STEP + 50; step++) {
        run_model(step, logits);
        lattice_findings findings;
        for (size_t row = 0; row < BATCH; row += findings.taken) {
            check(lattice_output_monitor_add(monitor, &batch, row, &findings, &error));
            for (size_t i = 0; i < findings.count; i++) {
                const lattice_anomaly *anomaly = &findings.anomalies[i];
                printf("row %" PRIu64 ", %s: %s\n", anomaly->sample,
                       lattice_anomaly_kind_name(anomaly->kind), anomaly->message);
            }
        }
    }
    lattice_output_monitor_free(monitor);
    return EXIT_SUCCESS;
}
