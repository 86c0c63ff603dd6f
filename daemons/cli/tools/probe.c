/* Probes this machine's devices, with no cluster. */
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <lattice/probe.h>

#include "tools.h"

struct session {
    const struct cli *cli;
    lattice_prober *prober;
    lattice_probe_request request;
    bool is_chosen[LATTICE_PROBE_COUNT + 1];
    json_t *devices, *results;
    size_t probe_count, running, passed, wrong;
    bool shows_progress;
};

static lattice_device_kind read_kind(const struct cli *cli)
{
    const char *name = option(cli, "device");
    if (!name || strcmp(name, "cuda") == 0)
        return LATTICE_DEVICE_CUDA;
    if (strcmp(name, "cpu") == 0)
        return LATTICE_DEVICE_CPU;
    if (strcmp(name, "sim") != 0)
        die_of_usage(cli, "--device is cuda, cpu or sim, not \"%s\"", name);
    return LATTICE_DEVICE_SIM;
}

static lattice_probe read_probe(const char *name)
{
    lattice_probe probe;
    lattice_error error;
    if (lattice_probe_parse(name, &probe, &error) != LATTICE_OK)
        die(&error);
    return probe;
}

static json_t *listed(const struct session *session, const char *name)
{
    json_t *values = split_commas(json_object_get(session->cli->options, name));
    if (option(session->cli, name) && json_array_size(values) == 0)
        die_of_usage(session->cli, "--%s names nothing", name);
    return values;
}

static void choose_probes(struct session *session)
{
    json_t *names = listed(session, "probe"), *name;
    size_t i;
    json_array_foreach (names, i, name)
        session->is_chosen[read_probe(json_string_value(name))] = true;
    for (int probe = 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        session->is_chosen[probe] |= json_array_size(names) == 0;
        session->probe_count += session->is_chosen[probe];
    }
    json_decref(names);
}

static void inject_faults(const struct session *session)
{
    json_t *faults = listed(session, "fault"), *each;
    size_t i;
    json_array_foreach (faults, i, each) {
        const char *text = json_string_value(each), *colon = strchr(text, ':');
        char name[64];
        if (!colon)
            die_of_usage(session->cli, "--fault is such as fma:3, not \"%s\"", text);
        snprintf(name, sizeof(name), "%.*s", (int)(colon - text), text);
        lattice_probe_fault fault = {
            .size = sizeof(fault),
            .probe = strcmp(name, "all") == 0 ? 0 : read_probe(name),
            .unit = (uint32_t)read_number(session->cli, "a unit", colon + 1, UINT32_MAX),
            .rate = 1,
        };
        lattice_error error;
        if (lattice_prober_set_fault(session->prober, 0, &fault, &error) != LATTICE_OK)
            die(&error);
    }
    json_decref(faults);
}

static bool is_named(const json_t *name, size_t index, const lattice_device *device)
{
    char number[24];
    snprintf(number, sizeof(number), "%zu", index);
    return strcmp(json_string_value(name), number) == 0 ||
           strcmp(json_string_value(name), device->uuid) == 0;
}

static void choose_devices(struct session *session)
{
    json_t *names = listed(session, "gpu"), *name;
    const lattice_device *device;
    size_t i, index;
    json_array_foreach (names, i, name) {
        for (index = 0; (device = lattice_prober_get_device(session->prober, index)); index++) {
            if (is_named(name, index, device))
                break;
        }
        if (!device)
            die_saying("Give its number, from 0, or its whole UUID.", "there is no GPU \"%s\"",
                       json_string_value(name));
    }
    for (index = 0; (device = lattice_prober_get_device(session->prober, index)); index++) {
        bool is_chosen = json_array_size(names) == 0;
        json_array_foreach (names, i, name)
            is_chosen |= is_named(name, index, device);
        if (is_chosen)
            json_array_append_new(
                session->devices,
                checked(json_pack("{s:I s:s s:s s:s s:b}", "device", (json_int_t)index, "uuid",
                                  device->uuid, "model", device->model, "fingerprint",
                                  device->fingerprint, "simulated",
                                  device->kind == LATTICE_DEVICE_SIM)));
    }
    json_decref(names);
}

static json_t *describe_readings(const lattice_readings *readings)
{
    const struct {
        lattice_reading reading;
        const char *name;
        json_int_t value;
    } all[] = {
        { LATTICE_READING_TEMPERATURE, "temperature_celsius", readings->temperature_celsius },
        { LATTICE_READING_MEMORY_TEMPERATURE, "memory_temperature_celsius",
          readings->memory_temperature_celsius },
        { LATTICE_READING_POWER, "power_milliwatts", readings->power_milliwatts },
        { LATTICE_READING_CLOCKS, "unit_clock_mhz", readings->unit_clock_mhz },
        { LATTICE_READING_CLOCKS, "memory_clock_mhz", readings->memory_clock_mhz },
        { LATTICE_READING_ECC, "ecc_corrected", (json_int_t)readings->ecc_corrected },
        { LATTICE_READING_ECC, "ecc_uncorrected", (json_int_t)readings->ecc_uncorrected },
        { LATTICE_READING_REMAPPED_ROWS, "remapped_rows", (json_int_t)readings->remapped_rows },
    };
    json_t *object = checked(json_object());
    for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++) {
        if (readings->present & all[i].reading)
            json_object_set_new(object, all[i].name, json_integer(all[i].value));
    }
    return object;
}

static json_t *describe_result(const lattice_probe_result *result)
{
    json_t *units = checked(json_array()), *wrong = checked(json_array());
    for (size_t i = 0; i < result->unit_count; i++) {
        json_array_append_new(units, json_integer(result->units[i].unit));
        if (result->units[i].outcome == LATTICE_PROBE_MISMATCH)
            json_array_append_new(wrong, json_integer(result->units[i].unit));
    }
    /* As text, since many readers of JSON keep only 53 bits of a number. */
    return checked(json_pack("{s:I s:s s:s s:o s:o s:I s:o s:o s:I s:o s:s}", "device",
                             (json_int_t)result->device, "probe", lattice_probe_name(result->probe),
                             "outcome", lattice_probe_outcome_name(result->outcome), "seed",
                             json_sprintf("%" PRIu64, result->seed), "digest",
                             json_sprintf("%016" PRIx64, result->digest), "expected_units",
                             (json_int_t)result->expected_unit_count, "units", units, "wrong_units",
                             wrong, "duration_us", (json_int_t)result->duration_us, "readings",
                             describe_readings(&result->readings), "detail", result->detail));
}

static bool prints_lines(const struct session *session)
{
    return !wants_document(session->cli) && !option(session->cli, "quiet");
}

static void print_heading(const struct session *session)
{
    json_t *device;
    size_t i;
    json_array_foreach (session->devices, i, device)
        printf("Device %" PRIu64 ": %s, %s (%s)\n", number_of(device, "device"),
               text_of(device, "model"), text_of(device, "uuid"), text_of(device, "fingerprint"));
    printf("\n%-6s  %-14s  %-12s  %9s  %10s  %4s  %-16s  %s\n", "DEVICE", "PROBE", "OUTCOME",
           "UNITS", "TIME", "TEMP", "SEED", "DETAIL");
}

static void print_line(const lattice_probe_result *result)
{
    char units[48], celsius[16] = "-";
    snprintf(units, sizeof(units), "%zu/%zu", result->unit_count, result->expected_unit_count);
    if (result->readings.present & LATTICE_READING_TEMPERATURE)
        snprintf(celsius, sizeof(celsius), "%dC", result->readings.temperature_celsius);
    printf("%-6zu  %-14s  %-12s  %9s  %7.2f ms  %4s  %-*" PRIu64 "%s\n", result->device,
           lattice_probe_name(result->probe), lattice_probe_outcome_name(result->outcome), units,
           (double)result->duration_us / 1000, celsius, *result->detail ? 18 : 0, result->seed,
           result->detail);
}

static void start_next(struct session *session, size_t device, uint32_t last_probe)
{
    for (uint32_t probe = last_probe + 1; probe <= LATTICE_PROBE_COUNT; probe++) {
        if (!session->is_chosen[probe])
            continue;
        lattice_error error;
        session->request.probe = probe;
        if (lattice_prober_start(session->prober, device, &session->request, &error) != LATTICE_OK)
            die(&error);
        session->running++;
        return;
    }
}

static void wait_for_results(const struct session *session)
{
    fflush(stdout);
    if (session->shows_progress)
        fprintf(stderr, "Running: %zu of %zu done\r", json_array_size(session->results),
                session->probe_count * json_array_size(session->devices));
    poll(&(struct pollfd){ lattice_prober_get_fd(session->prober), POLLIN }, 1, -1);
    if (session->shows_progress)
        fputs("\033[K", stderr);
}

static void run_all(struct session *session)
{
    json_t *device;
    size_t i;
    if (prints_lines(session))
        print_heading(session);
    json_array_foreach (session->devices, i, device)
        start_next(session, number_of(device, "device"), 0);
    while (session->running) {
        const lattice_probe_result *result = lattice_prober_poll(session->prober);
        if (!result) {
            wait_for_results(session);
            continue;
        }
        session->running--;
        session->passed += result->outcome == LATTICE_PROBE_PASSED;
        session->wrong += result->outcome == LATTICE_PROBE_MISMATCH;
        json_array_append_new(session->results, describe_result(result));
        if (prints_lines(session))
            print_line(result);
        start_next(session, result->device, result->probe);
    }
}

static int conclude(const struct session *session, lattice_device_kind kind)
{
    size_t total = json_array_size(session->results);
    bool has_passed = total > 0 && session->passed == total;
    json_t *document = checked(json_pack("{s:b s:o s:o}", "passed", has_passed, "devices",
                                         session->devices, "results", session->results));
    print_document(session->cli, document);
    json_decref(document);
    if (prints_lines(session)) {
        printf("\n%zu of %zu passed. %s\n", session->passed, total,
               session->wrong ? "An answer was wrong: replay it with --probe and --seed."
               : has_passed   ? "No evidence of corruption in what was covered."
                              : "The rest are no evidence of health.");
        if (kind == LATTICE_DEVICE_SIM)
            puts("The GPU is simulated: no hardware was tested.");
    }
    return has_passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

int run_probes(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    const char *seed = option(cli, "seed");
    lattice_prober_options options = {
        .size = sizeof(options),
        .kind = read_kind(cli),
        .timeout_ms = timeout_option(cli),
        .log = log_to_stderr,
        .userdata = cli,
    };
    struct session session = {
        .cli = cli,
        .request = { sizeof(session.request), .flags = option(cli, "deep") ? LATTICE_PROBE_DEEP : 0,
                     .seed = seed ? read_number(cli, "--seed", seed, UINT64_MAX) : 0 },
        .devices = checked(json_array()),
        .results = checked(json_array()),
        .shows_progress = isatty(STDERR_FILENO) && !option(cli, "quiet"),
    };
    if (seed && !session.request.seed)
        die_of_usage(cli, "no run has the seed 0");
    choose_probes(&session);
    lattice_error error;
    if (lattice_prober_new(&options, &session.prober, &error) != LATTICE_OK) {
        if (error.status == LATTICE_ERR_NOT_FOUND && !option(cli, "device"))
            die_saying("Try `--device cpu` for this machine's cores, or `--device sim`.", "%s",
                       error.message);
        die(&error);
    }
    inject_faults(&session);
    choose_devices(&session);
    run_all(&session);
    lattice_prober_free(session.prober);
    return conclude(&session, options.kind);
}
