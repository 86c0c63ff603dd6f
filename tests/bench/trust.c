/* The trust engine on a simulated fleet, beside a rule that has only the score and failures in a
 * row. Usage: bench-trust [SEED] */
#include <math.h>
#include <time.h>

#include "bench.h"
#include "trust_fleet.h"

#define MONTH_MS (30 * DAY_MS)
#define FAULT_SPACING_MS (6 * HOUR_MS)

enum {
    RATES = 4,
    FAULTS_PER_RATE = 900,
    CLEAN_DAYS = 60,
    TIMED_RESULTS = 20000000,
};

static const struct {
    double rate, most_minutes;
} targets[RATES] = { { 1, 2 }, { 0.1, 45 }, { 0.01, 6 * 60 }, { 0.001, 60 * 60 } };

static bool all_are_met = true;

static const char *judge(bool is_met)
{
    all_are_met &= is_met;
    return is_met ? "" : "  MISSED";
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double percentile(double *values, size_t percent)
{
    qsort(values, FAULTS_PER_RATE, sizeof(*values), compare);
    return values[(FAULTS_PER_RATE * percent + 99) / 100 - 1];
}

static void print_minutes(double minutes)
{
    char text[32] = "never";
    if (minutes < 2)
        snprintf(text, sizeof(text), "%.0f s", minutes * 60);
    else if (minutes < 120)
        snprintf(text, sizeof(text), "%.1f min", minutes);
    else if (isfinite(minutes))
        snprintf(text, sizeof(text), "%.1f h", minutes / 60);
    printf("%12s", text);
}

/* When the score falls below 0.80, looking each hour for a month. Other probes pass in between, so
 * there are never three failures in a row. */
static double minutes_by_score(uint64_t *seed, double rate)
{
    double hourly = 0, kept = exp2(-1.0 / (7 * 24)), failures = 0;
    for (int probe = 1; probe <= LATTICE_PROBE_COUNT; probe++)
        hourly += (double)HOUR_MS / (double)periods_ms[probe];
    double passes = hourly * (1 - pow(kept, CLEAN_DAYS * 24)) / (1 - kept);
    uint64_t next = draw_passes(seed, rate);
    for (uint64_t hour = 1; hour <= MONTH_MS / HOUR_MS; hour++) {
        double failed = 0;
        for (; next < hour * 60; next += draw_passes(seed, rate) + 1)
            failed++;
        passes = passes * kept + hourly - failed;
        failures = failures * kept + failed;
        if (passes < 5 * failures &&
            lattice_beta_lower_bound(100 + passes, 1 + failures, 0.95) < 0.8)
            return (double)hour * 60;
    }
    return INFINITY;
}

/* The kindest reading of that rule: three in a row of one probe, from any state. */
static double minutes_by_row(uint64_t *seed, double rate)
{
    uint64_t runs = 0;
    for (int in_a_row = 0; in_a_row < 3;) {
        uint64_t passes = draw_passes(seed, rate);
        in_a_row = passes ? 1 : in_a_row + 1;
        runs += passes + 1;
        if (runs > MONTH_MS / MINUTE_MS)
            return INFINITY;
    }
    return (double)runs - (double)(draw(seed) % 1000) / 1000;
}

struct catches {
    double minutes[RATES][FAULTS_PER_RATE], recalled_minutes[RATES][FAULTS_PER_RATE];
    size_t counts[RATES], recalled[RATES], innocent;
    uint64_t faulty_ms;
};

static bool note_catch(void *userdata, const struct fault *fault, const lattice_belief *belief)
{
    struct catches *catches = userdata;
    catches->innocent += fault->rate == 0;
    for (size_t i = 0; i < RATES; i++) {
        if (fault->rate != targets[i].rate)
            continue;
        size_t at = catches->counts[i]++;
        catches->minutes[i][at] = (double)(belief->since_ms - fault->onset_ms) / MINUTE_MS;
        catches->recalled_minutes[i][at] =
            (double)(belief->since_ms - belief->onset_ms) / MINUTE_MS;
        catches->recalled[i] += belief->onset_ms <= fault->onset_ms;
        catches->faulty_ms += belief->since_ms - fault->onset_ms;
    }
    return true;
}

static void print_catches(struct catches *catches, uint64_t seed)
{
    printf("%-34s%12s%12s%12s%12s  Target\n", "Time to quarantine", "Median", "95%", "Score, 95%",
           "Row, 95%");
    for (size_t i = 0; i < RATES; i++) {
        static double by_score[FAULTS_PER_RATE], by_row[FAULTS_PER_RATE];
        for (size_t j = 0; j < FAULTS_PER_RATE; j++) {
            by_score[j] = minutes_by_score(&seed, targets[i].rate);
            by_row[j] = minutes_by_row(&seed, targets[i].rate);
            if (j >= catches->counts[i])
                catches->minutes[i][j] = catches->recalled_minutes[i][j] = INFINITY;
        }
        double slow = percentile(catches->minutes[i], 95), most = targets[i].most_minutes;
        printf("FMA fails on %5.1f%% of runs       ", 100 * targets[i].rate);
        print_minutes(percentile(catches->minutes[i], 50));
        print_minutes(slow);
        print_minutes(percentile(by_score, 95));
        print_minutes(percentile(by_row, 95));
        printf("  <= %g %s%s\n", most < 60 ? most : most / 60, most < 60 ? "min" : "h",
               judge(slow <= most));
    }
    printf("\n%-34s%12s%12s  Target\n", "Recall", "Goes back", "Far enough");
    for (size_t i = 0; i < RATES; i++) {
        double share = 100.0 * (double)catches->recalled[i] / FAULTS_PER_RATE;
        printf("FMA fails on %5.1f%% of runs       ", 100 * targets[i].rate);
        print_minutes(percentile(catches->recalled_minutes[i], 50));
        printf("%11.1f%%  >= 95%%%s\n", share, judge(share >= 95));
    }
}

static void report_faults(uint64_t seed)
{
    static struct catches catches;
    struct fleet *fleet = fleet_new(draw(&seed), (struct fleet_watcher){ note_catch, &catches });
    uint64_t now_ms = CLEAN_DAYS * DAY_MS;
    for (size_t i = 0; i < RATES * FAULTS_PER_RATE; i++, now_ms += FAULT_SPACING_MS) {
        fleet_run_until(fleet, now_ms);
        struct fault fault = { .rate = targets[i % RATES].rate };
        while (!fleet_add_fault(fleet, draw(&seed) % FLEET_SIZE, fault))
            continue;
    }
    now_ms += MONTH_MS;
    fleet_run_until(fleet, now_ms);
    print_catches(&catches, seed);

    double months = ((double)now_ms - (double)catches.faulty_ms / FLEET_SIZE) / (double)MONTH_MS;
    double rate = (double)catches.innocent / months;
    printf(
        "\nFalse quarantines per 10,000 GPU-months: %.3f (%zu in %.1f fleet-months), and %.3f for "
        "three in a row; target <= 0.1%s\n",
        rate, catches.innocent, months, (double)fleet_count_thrice_failed(fleet, false) / months,
        judge(rate <= 0.1 && months >= 30));
    fleet_free(fleet);
}

static bool count_quarantine(void *userdata, const struct fault *fault,
                             const lattice_belief *belief)
{
    (void)fault;
    (void)belief;
    ++*(size_t *)userdata;
    return false;
}

static void report_driver(uint64_t seed, struct fault fault, uint64_t rollout_ms)
{
    size_t quarantined = 0;
    struct fleet *fleet = fleet_new(seed, (struct fleet_watcher){ count_quarantine, &quarantined });
    for (size_t slot = 0; slot < FLEET_SIZE; slot++) {
        fleet_run_until(fleet, DAY_MS + rollout_ms * slot / FLEET_SIZE);
        require(fleet_add_fault(fleet, slot, fault));
    }
    fleet_run_until(fleet, rollout_ms + 3 * DAY_MS);
    printf("%-12s%-10s%5.0f%%  %-8s%12zu%12zu  <= 10%s\n",
           fault.is_on_all_probes ? "All probes" : "FMA",
           fault.is_on_all_units ? "all SMs" : "one SM", 100 * fault.rate,
           rollout_ms == HOUR_MS ? "an hour" : "a week", quarantined,
           fleet_count_thrice_failed(fleet, true), judge(quarantined <= 10));
    fleet_free(fleet);
}

static void report_drivers(uint64_t seed)
{
    printf("\n%-38s%12s%12s  Target\n", "A bad driver everywhere", "Quarantined", "Row");
    for (unsigned i = 0; i < 12; i++) {
        struct fault fault = { .rate = i & 2 ? 0.01 : 1,
                               .is_on_all_units = i / 4 == 1,
                               .is_on_all_probes = i / 4 == 2,
                               .most_failures = 20 };
        report_driver(draw(&seed), fault, i & 1 ? 7 * DAY_MS : HOUR_MS);
    }
}

static void report_speed(uint64_t seed)
{
    lattice_trust *trust = NULL;
    require(lattice_trust_new(NULL, &trust, &error) == LATTICE_OK);
    for (unsigned i = 0; i < FLEET_SIZE; i++) {
        char uuid[16];
        snprintf(uuid, sizeof(uuid), "GPU-%u", i);
        lattice_trust_gpu gpu = { sizeof(gpu), uuid, .node = uuid };
        require(lattice_trust_set_gpu(trust, &gpu, 0, &(lattice_gpu){ 0 }, &error) == LATTICE_OK);
    }
    clock_t began = clock();
    for (uint64_t i = 0; i < TIMED_RESULTS; i++) {
        uint64_t bits = draw(&seed);
        uint32_t unit = (bits >> 48) % UNITS, is_wrong = i % 100000 == 0;
        lattice_trust_result result = {
            .size = sizeof(result),
            .gpu = 1 + bits % FLEET_SIZE,
            .probe = 1 + (bits >> 32) % LATTICE_PROBE_COUNT,
            .outcome = is_wrong ? LATTICE_PROBE_MISMATCH : LATTICE_PROBE_PASSED,
            .time_ms = 2 * i,
            .seed = bits,
            .wrong_units = &unit,
            .wrong_unit_count = is_wrong,
            .right_unit_count = UNITS - is_wrong,
            .expected_unit_count = UNITS,
            .temperature_celsius = 60,
        };
        require(lattice_trust_add_result(trust, &result, &error) == LATTICE_OK &&
                lattice_trust_step(trust, result.time_ms, &error) == LATTICE_OK);
        while (lattice_trust_next_event(trust))
            continue;
    }
    double millions = TIMED_RESULTS / 1e6 / ((double)(clock() - began) / CLOCKS_PER_SEC);
    printf("\nMillions of single results per second, on one core: %.1f; target >= 1%s\n", millions,
           judge(millions >= 1));
    lattice_trust_free(trust);
}

int main(int argc, char **argv)
{
    char *end = "";
    uint64_t seed = argc == 2 ? strtoull(argv[1], &end, 10) : 1;
    require(argc <= 2 && !*end);
    setvbuf(stdout, NULL, _IOLBF, 0);
    report_faults(draw(&seed));
    report_drivers(draw(&seed));
    report_speed(draw(&seed));
    return all_are_met ? EXIT_SUCCESS : EXIT_FAILURE;
}
