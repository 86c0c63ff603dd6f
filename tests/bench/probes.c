/* What the probes before a job take through the CUDA path, warm and cold, and what a run costs on
 * a simulated GPU. Usage: bench-probes PROGRAM_DIRECTORY */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include <lattice/probe.h>

enum {
    ROUNDS = 101,
    SIMULATED_RUNS = 5000,
    TARGET_MS = 100,
};

static const lattice_probe before_job[] = { LATTICE_PROBE_FMA, LATTICE_PROBE_TENSOR };
static lattice_error error;

static void must(lattice_status status)
{
    if (status != LATTICE_OK) {
        fprintf(stderr, "Error: %s\n", error.message);
        exit(EXIT_FAILURE);
    }
}

static double read_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void wait_for(const lattice_prober *prober)
{
    poll(&(struct pollfd){ lattice_prober_get_fd(prober), POLLIN }, 1, -1);
}

static void run(lattice_prober *prober, lattice_probe probe, uint64_t seed)
{
    lattice_probe_request request = { sizeof(request), probe, .seed = seed };
    const lattice_probe_result *result;
    must(lattice_prober_start(prober, 0, &request, &error));
    while (!(result = lattice_prober_poll(prober)))
        wait_for(prober);
    if (result->outcome != LATTICE_PROBE_PASSED) {
        fprintf(stderr, "Error: %s did not pass: %s\n", lattice_probe_name(probe), result->detail);
        exit(EXIT_FAILURE);
    }
}

/* As the agent does it: both probes, and then the device is given back. */
static double time_before_job(lattice_prober *prober, bool is_warm)
{
    uint64_t seeds[2] = { 0 };
    if (is_warm) {
        for (size_t i = 0; i < 2; i++) {
            lattice_probe_request request = { sizeof(request), before_job[i] };
            must(lattice_prober_prepare(prober, &request, &seeds[i], &error));
        }
        run(prober, LATTICE_PROBE_AES, 0);
        usleep(30000);
    }
    double start_ms = read_ms(CLOCK_MONOTONIC);
    for (size_t i = 0; i < 2; i++)
        run(prober, before_job[i], seeds[i]);
    lattice_prober_release(prober, 0);
    while (!lattice_prober_poll(prober) && !lattice_prober_is_released(prober, 0))
        wait_for(prober);
    return read_ms(CLOCK_MONOTONIC) - start_ms;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool bench_before_job(const char *program_dir)
{
    lattice_prober_options options = { sizeof(options), .program_dir = program_dir };
    lattice_prober *prober;
    double times[2][ROUNDS];
    must(lattice_prober_new(&options, &prober, &error));
    for (int round = 0; round < 2 * ROUNDS; round++)
        times[round % 2][round / 2] = time_before_job(prober, round % 2);
    const lattice_device *device = lattice_prober_get_device(prober, 0);
    printf("FMA, tensor and giving the device back, %d times, on %u SMs (%s)\n", ROUNDS,
           device->units, device->fingerprint);
    for (int is_warm = 1; is_warm >= 0; is_warm--) {
        qsort(times[is_warm], ROUNDS, sizeof(double), compare);
        printf("  %-34s median %6.1f ms, worst %6.1f ms\n",
               is_warm ? "answers prepared, child warm" : "no answers, no child",
               times[is_warm][ROUNDS / 2], times[is_warm][ROUNDS - 1]);
    }
    lattice_prober_free(prober);
    bool is_met = times[1][ROUNDS - 1] <= TARGET_MS;
    printf("  The target, at most %d ms when warm, is %s\n", TARGET_MS, is_met ? "met" : "MISSED");
    return is_met;
}

static void bench_simulated(void)
{
    lattice_prober_options options = { sizeof(options), LATTICE_DEVICE_SIM };
    lattice_prober *prober;
    must(lattice_prober_new(&options, &prober, &error));
    puts("Processor time of a run on a simulated GPU, with its answer");
    for (int probe = 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        double start_ms = read_ms(CLOCK_PROCESS_CPUTIME_ID);
        for (int i = 0; i < SIMULATED_RUNS; i++)
            run(prober, probe, 0);
        printf("  %-16s %5.1f us\n", lattice_probe_name(probe),
               (read_ms(CLOCK_PROCESS_CPUTIME_ID) - start_ms) * 1000 / SIMULATED_RUNS);
    }
    lattice_prober_free(prober);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("Usage: bench-probes PROGRAM_DIRECTORY\n", stderr);
        return EXIT_FAILURE;
    }
    bench_simulated();
    return bench_before_job(argv[1]) ? EXIT_SUCCESS : EXIT_FAILURE;
}
