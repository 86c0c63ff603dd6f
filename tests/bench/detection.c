/* False alarms and detections of the monitors, on seeded streams, as tables in Markdown.
 * Usage: bench-detection [clean|correlated|faults|logits|bits|training|fleet] */
#include <math.h>
#include <string.h>

#include "../core/monitor/streams.h"
#include "bench.h"

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define PI 3.14159265358979323846

enum {
    MILLION = 1000000,
    TRIALS = 500,
    WARMUP = 1000,
    DEADLINE = 1000,
    MISSED = -1,
    WITH_SPECTRUM = LATTICE_CHECK_SPIKES | LATTICE_CHECK_LEVEL | LATTICE_CHECK_SPREAD |
                    LATTICE_CHECK_DIVERGENCE | LATTICE_CHECK_SPECTRUM,
};

static bool all_are_met = true;

static const char *judge(bool is_met)
{
    all_are_met &= is_met;
    return is_met ? "" : " MISSED";
}

/* The delays of the trials in which a fault was caught, in samples from 1. */
struct tally {
    int trials, caught;
    int delays[TRIALS];
};

static void note(struct tally *tally, int delay)
{
    tally->trials++;
    if (delay != MISSED)
        tally->delays[tally->caught++] = delay;
}

static int compare(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static void print_share(int caught, int trials)
{
    printf(" %.4g%% |", 100.0 * caught / trials);
}

static void print_tally(struct tally *tally)
{
    qsort(tally->delays, (size_t)tally->caught, sizeof(int), compare);
    printf(" %.4g%%", 100.0 * tally->caught / tally->trials);
    if (tally->caught && tally->delays[tally->caught - 1] > 1)
        printf(" (%d, %d)", tally->delays[tally->caught / 2], tally->delays[tally->caught - 1]);
    printf(" |");
}

/* One series */

static lattice_detector *new_detector(uint32_t checks, double rate)
{
    lattice_detector *detector = NULL;
    lattice_detector_options options = { sizeof(options), .false_alarm_rate = rate,
                                         .checks = checks };
    require(lattice_detector_new(&options, &detector, &error) == LATTICE_OK);
    return detector;
}

static int add(lattice_detector *detector, double value)
{
    lattice_findings findings;
    require(lattice_detector_add(detector, &value, 1, &findings, &error) == LATTICE_OK);
    return (int)findings.count;
}

/* Counts only the `samples` that come after a warm-up, of which there is one every `life`. */
static int count_alarms(struct stream stream, uint32_t checks, double rate, int samples, int life)
{
    lattice_detector *detector = new_detector(checks, rate);
    int alarms = 0;
    for (int lives = samples / life; lives > 0; lives--) {
        lattice_detector_reset(detector);
        for (int i = 0; i < WARMUP + life; i++)
            alarms += add(detector, stream_next(&stream));
    }
    lattice_detector_free(detector);
    return alarms;
}

enum fault {
    SHIFT,
    SCALE,
    SPIKE,
    SINE,
    PULSE,
    SCATTER,
    STUCK,
};

static double inject(enum fault fault, double size, struct stream *stream, int age)
{
    double value = stream_next(stream);
    double unit = stream->distribution ? stream->distribution->unit : 1;
    switch (fault) {
    case SHIFT:
        return value + size * unit;
    case SCALE:
        return value * size;
    case SPIKE:
        return size * unit;
    case SINE:
        return value + size * unit * sin(2 * PI * age / 37.3);
    case PULSE:
        return value + (age % 16 ? 0 : size * unit);
    case SCATTER:
        return value + (draw_uniform(&stream->seed) < size ? 3 * unit : 0);
    case STUCK:
        return draw_uniform(&stream->seed) < size ? 0 : value;
    }
    return value;
}

/* The fault starts anywhere from the end of the warm-up to 4,096 samples later. */
static struct tally try_fault(struct stream stream, enum fault fault, double size)
{
    bool is_periodic = fault == SINE || fault == PULSE;
    int deadline = fault == SPIKE ? 1 : is_periodic ? 2048 : DEADLINE;
    lattice_detector *detector = new_detector(is_periodic ? WITH_SPECTRUM : 0, 0);
    struct tally tally = { 0 };
    while (tally.trials < TRIALS) {
        lattice_detector_reset(detector);
        for (int i = WARMUP + tally.trials * 4096 / TRIALS; i > 0; i--)
            add(detector, stream_next(&stream));
        int age = 1;
        double signed_size = fault == SHIFT && tally.trials % 2 ? -size : size;
        while (age <= deadline && !add(detector, inject(fault, signed_size, &stream, age)))
            age++;
        note(&tally, age <= deadline ? age : MISSED);
    }
    lattice_detector_free(detector);
    return tally;
}

static void bench_clean(void)
{
    puts("| Stream | False alarms in 10 million | A shift of 1 is caught |\n|---|---|---|");
    for (uint64_t i = 0; i < DISTRIBUTION_COUNT; i++) {
        struct stream stream = { &distributions[i], .seed = 100 + i };
        int alarms = count_alarms(stream, 0, 0, 8 * MILLION, 8 * MILLION);
        stream.seed += 100;
        alarms += count_alarms(stream, 0, 0, 2 * MILLION, 2000);
        struct tally tally = try_fault(stream, SHIFT, 1);
        printf("| %s | %d |", distributions[i].name, alarms);
        print_tally(&tally);
        puts(judge(alarms <= 10 && tally.caught == TRIALS));
    }
    puts("\n| Stated rate | Measured, with the spectrum too |\n|---|---|");
    for (int exponent = 4; exponent <= 6; exponent++) {
        struct stream stream = { &distributions[STUDENT_3], .seed = 1 };
        double rate = pow(10, -exponent);
        int alarms = count_alarms(stream, WITH_SPECTRUM, rate, 10 * MILLION, MILLION);
        printf("| %.0e | %.1e |%s\n", rate, alarms / 1e7, judge(alarms / 1e7 <= rate));
    }
}

static void bench_correlated(void)
{
    static const struct {
        const char *name;
        struct stream stream;
    } cases[] = {
        { "AR(1), -0.5", { .correlation = -0.5 } },
        { "AR(1), 0.2", { .correlation = 0.2 } },
        { "AR(1), 0.5", { .correlation = 0.5 } },
        { "AR(1), 0.8", { .correlation = 0.8 } },
        { "AR(1), 0.9", { .correlation = 0.9 } },
        { "AR(1), 0.99", { .correlation = 0.99 } },
        { "Requests of 20, sharing 10%", { .request_share = 0.1, .request_length = 20 } },
        { "Requests of 20, sharing 50%", { .request_share = 0.5, .request_length = 20 } },
        { "Requests of 200, sharing 10%", { .request_share = 0.1, .request_length = 200 } },
        { "Requests of 200, sharing 50%", { .request_share = 0.5, .request_length = 200 } },
        { "Requests of 2,000, sharing 10%", { .request_share = 0.1, .request_length = 2000 } },
        { "Drift of 0.01 in 1,000", { .drift = 1e-5 } },
        { "Drift of 0.03 in 1,000", { .drift = 3e-5 } },
        { "Drift of 0.1 in 1,000", { .drift = 1e-4 } },
        { "Drift of 1 in 1,000", { .drift = 1e-3 } },
    };
    puts("| Stream | False alarms per million: long run | First 4,000 | Shift of 1 | Shift of 3 |\n"
         "|---|---|---|---|---|");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct stream stream = cases[i].stream;
        stream.seed = 300 + i;
        printf("| %s | %g | %g |", cases[i].name,
               count_alarms(stream, 0, 0, 4 * MILLION, 4 * MILLION) / 4.0,
               count_alarms(stream, 0, 0, 2 * MILLION, 4000) / 2.0);
        for (int shift = 1; shift <= 3; shift += 2) {
            struct tally tally = try_fault(stream, SHIFT, shift);
            print_tally(&tally);
        }
        puts("");
    }
}

static void bench_faults(void)
{
    static const struct {
        const char *format;
        enum fault fault;
        double sizes[6];
    } cases[] = {
        { "Shift of %g", SHIFT, { 0.1, 0.25, 0.5, 1, 3 } },
        { "Scale times %g", SCALE, { 0.5, 0.8, 1.25, 1.5, 2 } },
        { "Shift of 3 in a share of %g", SCATTER, { 0.01, 0.05, 0.1, 0.2 } },
        { "Stuck at 0 in a share of %g", STUCK, { 0.05, 0.2, 0.5 } },
        { "One value at %g", SPIKE, { 10, 30, 100, 1e3, 1e4, 1e6 } },
        { "Sine of amplitude %g", SINE, { 0.1, 0.25, 0.5, 1 } },
        { "Every 16th value up by %g", PULSE, { 1, 3, 10 } },
    };
    puts("| Fault | Normal | Student t, 3 degrees |\n|---|---|---|");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        for (size_t j = 0; j < LENGTH(cases[i].sizes) && cases[i].sizes[j] > 0; j++) {
            printf("| ");
            printf(cases[i].format, cases[i].sizes[j]);
            printf(" |");
            for (int tail = NORMAL; tail <= STUDENT_3; tail += STUDENT_3) {
                struct stream stream = { &distributions[tail], .seed = 400 + 10 * i + j };
                struct tally tally = try_fault(stream, cases[i].fault, cases[i].sizes[j]);
                print_tally(&tally);
            }
            puts("");
        }
    }
}

/* Logits */

static int add_row(lattice_output_monitor *monitor, lattice_tensor row)
{
    lattice_findings findings;
    require(lattice_output_monitor_add(monitor, &row, 0, &findings, &error) == LATTICE_OK);
    return (int)findings.count;
}

static lattice_output_monitor *new_warm_monitor(struct model *model)
{
    lattice_output_monitor *monitor = NULL;
    require(lattice_output_monitor_new(NULL, &monitor, &error) == LATTICE_OK);
    for (int i = WARMUP + (int)(2048 * draw_uniform(&model->seed)); i > 0; i--)
        add_row(monitor, model_next(model, 1));
    return monitor;
}

static lattice_output_monitor *copy_monitor(const lattice_output_monitor *monitor)
{
    lattice_output_monitor *copy = NULL;
    void *bytes = NULL;
    size_t size = 0;
    require(lattice_output_monitor_save(monitor, &bytes, &size, &error) == LATTICE_OK);
    require(lattice_output_monitor_restore(bytes, size, &copy, &error) == LATTICE_OK);
    lattice_free(bytes);
    return copy;
}

static void bench_logits(void)
{
    static const double gains[] = { 1.01, 1.03, 1.1, 2, 0.99, 0.97, 0.9, 0.5 };
    static struct tally tallies[LENGTH(gains)];
    struct model model = model_new(1024, 500);
    lattice_output_monitor *monitor = new_warm_monitor(&model);
    int alarms = 0;
    for (int i = 0; i < 2 * MILLION; i++)
        alarms += add_row(monitor, model_next(&model, 1));
    printf("False alarms in 2 million clean rows: %d%s\n\n", alarms, judge(alarms <= 2));

    for (int trial = 0; trial < 100; trial++) {
        lattice_output_monitor_free(monitor);
        monitor = new_warm_monitor(&model);
        for (size_t i = 0; i < LENGTH(gains); i++) {
            lattice_output_monitor *copy = copy_monitor(monitor);
            int age = 1;
            while (age <= DEADLINE && !add_row(copy, model_next(&model, gains[i])))
                age++;
            note(&tallies[i], age <= DEADLINE ? age : MISSED);
            lattice_output_monitor_free(copy);
        }
    }
    puts("| Fault | Caught |\n|---|---|");
    for (size_t i = 0; i < LENGTH(gains); i++) {
        printf("| Entropy %s: logits times %g |", gains[i] > 1 ? "falls" : "rises", gains[i]);
        print_tally(&tallies[i]);
        puts("");
    }
    lattice_output_monitor_free(monitor);
    model_free(&model);
}

static lattice_tensor flip_bits(struct model *model, int bit, size_t first, size_t stride)
{
    lattice_tensor row = model_next(model, 1);
    for (size_t i = first; i < model->vocabulary; i += stride) {
        uint32_t bits;
        memcpy(&bits, &model->row[i], sizeof(bits));
        bits ^= UINT32_C(1) << bit;
        memcpy(&model->row[i], &bits, sizeof(bits));
    }
    return row;
}

/* Flips the bit in one logit of each row, or in one of every `stride`. */
static int try_flips(const lattice_output_monitor *warm, struct model *model, int bit,
                     size_t stride, int rows)
{
    lattice_output_monitor *monitor = copy_monitor(warm);
    size_t first = (size_t)(draw_uniform(&model->seed) * (double)stride);
    int age = 1;
    while (age <= rows && !add_row(monitor, flip_bits(model, bit, first, stride)))
        age++;
    lattice_output_monitor_free(monitor);
    return age <= rows ? age : MISSED;
}

static void bench_bits(void)
{
    static const int bits[] = { 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 16, 0 };
    static struct tally once[LENGTH(bits)], lasting[LENGTH(bits)];
    struct model model = model_new(32000, 600);
    for (int trial = 0; trial < 10; trial++) {
        lattice_output_monitor *warm = new_warm_monitor(&model);
        for (size_t i = 0; i < LENGTH(bits); i++) {
            for (int flip = 0; flip < 20; flip++)
                note(&once[i], try_flips(warm, &model, bits[i], model.vocabulary, 1));
            note(&lasting[i], try_flips(warm, &model, bits[i], 128, DEADLINE));
        }
        lattice_output_monitor_free(warm);
    }
    puts("| Bit of a float32 | Once, in one logit | From then on, in 1 logit of 128 "
         "|\n|---|---|---|");
    for (size_t i = 0; i < LENGTH(bits); i++) {
        printf("| %d (%s) |", bits[i],
               bits[i] == 31  ? "sign"
               : bits[i] > 22 ? "exponent"
                              : "fraction");
        print_tally(&once[i]);
        print_tally(&lasting[i]);
        puts("");
    }
    model_free(&model);
}

/* Training */

struct noise {
    const char *name;
    double sigma, pareto_index;
};

/* Counts the alarms of all steps, or with a `factor` those of the last, which it multiplies. */
static int train(const struct noise *noise, uint64_t *seed, uint64_t steps, double factor)
{
    lattice_spike_detector *detector = NULL;
    require(lattice_spike_detector_new(NULL, &detector, &error) == LATTICE_OK);
    lattice_findings findings = { 0 };
    size_t alarms = 0;
    for (uint64_t step = 0; step < steps; step++) {
        double wobble = noise->pareto_index > 0 ? pow(draw_uniform(seed), -1 / noise->pareto_index)
                                                : exp(noise->sigma * draw_normal(seed));
        double loss = training_curve(step, wobble) * (factor > 0 && step == steps - 1 ? factor : 1);
        require(lattice_spike_detector_add(detector, &loss, 1, &findings, &error) == LATTICE_OK);
        alarms += findings.count;
    }
    lattice_spike_detector_free(detector);
    return (int)(factor > 0 ? findings.count : alarms);
}

static void bench_training(void)
{
    static const struct noise noises[] = {
        { "Lognormal, 0.05", 0.05 }, { "Lognormal, 0.2", 0.2 },   { "Lognormal, 0.5", 0.5 },
        { "Lognormal, 1", 1 },       { "Pareto, index 3", 0, 3 },
    };
    static const struct {
        uint64_t step;
        double factor;
    } jumps[] = { { 1300, 5 },   { 1300, 20 }, { 1300, 100 }, { 1300, 1e3 },
                  { 1300, 1e6 }, { 100, 1e3 }, { 20, 1e3 },   { 20, 1e6 } };
    printf("| Noise | False alarms in 10 million |");
    for (size_t j = 0; j < LENGTH(jumps); j++)
        printf(" Times %g at step %d |", jumps[j].factor, (int)jumps[j].step);
    puts("\n|---|---|---|---|---|---|---|---|---|---|");
    for (size_t i = 0; i < LENGTH(noises); i++) {
        uint64_t seed = 700 + i;
        int alarms = 0;
        for (int run = 0; run < 5000; run++)
            alarms += train(&noises[i], &seed, 2000, 0);
        printf("| %s | %d |", noises[i].name, alarms);
        for (size_t j = 0; j < LENGTH(jumps); j++) {
            int caught = 0;
            for (int trial = 0; trial < TRIALS; trial++)
                caught += train(&noises[i], &seed, jumps[j].step, jumps[j].factor);
            print_share(caught, TRIALS);
        }
        puts(judge(alarms <= 10));
    }
}

/* A fleet */

struct fleet_case {
    const char *name;
    int gpus, window;
    struct stream stream;
};

/* GPU 1 is shifted. Counts the rounds that name it, and every other anomaly. */
static void run_fleet(const struct fleet_case *fleet_case, double shift, int rounds, int *named,
                      int *wrong)
{
    lattice_fleet *fleet = NULL;
    lattice_fleet_options options = { sizeof(options), .window = (uint64_t)fleet_case->window };
    require(lattice_fleet_new(&options, &fleet, &error) == LATTICE_OK);
    uint64_t seed = 800 + (uint64_t)(100 * shift);
    for (int round = 0; round < rounds; round++) {
        for (int gpu = 0; gpu < fleet_case->gpus; gpu++) {
            struct stream stream = fleet_case->stream;
            char name[16];
            snprintf(name, sizeof(name), "%d", gpu);
            stream.seed = seed;
            for (int i = 0; i < fleet_case->window; i++) {
                double value = stream_next(&stream) + (gpu == 1 ? shift : 0);
                require(lattice_fleet_add(fleet, name, &value, 1, &error) == LATTICE_OK);
            }
            seed = stream.seed;
        }
        lattice_findings findings;
        require(lattice_fleet_check(fleet, &findings, &error) == LATTICE_OK);
        for (size_t i = 0; i < findings.count; i++)
            ++*(shift > 0 && strcmp(findings.anomalies[i].source, "1") == 0 ? named : wrong);
    }
    lattice_fleet_free(fleet);
}

static void bench_fleet(void)
{
    static const struct fleet_case cases[] = {
        { "3 GPUs", 3, 256 },
        { "8 GPUs", 8, 256 },
        { "128 GPUs", 128, 256 },
        { "8 GPUs, window 4,096", 8, 4096 },
        { "8 GPUs, AR(1) 0.9", 8, 256, { .correlation = 0.9 } },
        { "8 GPUs, AR(1) 0.9, window 4,096", 8, 4096, { .correlation = 0.9 } },
        { "8 GPUs, requests of 200 sharing 10%",
          8,
          256,
          { .request_share = 0.1, .request_length = 200 } },
        { "The same, window 4,096", 8, 4096, { .request_share = 0.1, .request_length = 200 } },
    };
    static const double shifts[] = { 0.1, 0.25, 0.5, 1 };
    puts("| Fleet | False alarms in 4 million | Named at a shift of 0.1 | 0.25 | 0.5 | 1 | "
         "Other alarms then |\n|---|---|---|---|---|---|---|");
    for (size_t i = 0; i < LENGTH(cases); i++) {
        int named = 0, wrong = 0, rounds = 50;
        run_fleet(&cases[i], 0, 4 * MILLION / (cases[i].gpus * cases[i].window), &named, &wrong);
        printf("| %s | %d |", cases[i].name, wrong);
        wrong = 0;
        for (size_t j = 0; j < LENGTH(shifts); j++) {
            named = 0;
            run_fleet(&cases[i], shifts[j], rounds, &named, &wrong);
            print_share(named, rounds);
        }
        printf(" %d |\n", wrong);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } parts[] = {
        { "clean", bench_clean },   { "correlated", bench_correlated },
        { "faults", bench_faults }, { "logits", bench_logits },
        { "bits", bench_bits },     { "training", bench_training },
        { "fleet", bench_fleet },
    };
    bool has_run = false;
    puts("Detections are the share caught, with the median and the longest delay in samples.");
    for (size_t i = 0; i < LENGTH(parts); i++) {
        if (argc > 1 && strcmp(argv[1], parts[i].name) != 0)
            continue;
        printf("\n## %s\n\n", parts[i].name);
        parts[i].run();
        fflush(stdout);
        has_run = true;
    }
    require(has_run);
    return all_are_met ? EXIT_SUCCESS : EXIT_FAILURE;
}
