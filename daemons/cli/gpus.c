#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static json_t *format_type(const json_t *gpu)
{
    return json_sprintf("%s%s", text_of(gpu, "type"),
                        json_is_true(member(gpu, "simulated")) ? " (simulated)" : "");
}

static json_t *format_score(const json_t *score)
{
    return json_sprintf("%.4f", json_number_value(score));
}

static json_t *format_temperature(const json_t *celsius)
{
    return json_is_integer(celsius)
               ? json_sprintf("%" JSON_INTEGER_FORMAT " °C", json_integer_value(celsius))
               : json_string("");
}

static json_t *format_reason(const json_t *gpu)
{
    const char *reason = text_of(gpu, "reason");
    if (*text_of(gpu, "unprobed_reason"))
        return json_sprintf("%s%snot probed: %s", reason, *reason ? "; " : "",
                            text_of(gpu, "unprobed_reason"));
    return json_string(reason);
}

static const struct column columns[] = {
    { "GPU", "id" },
    { "UUID", "uuid", .shown = WHEN_WIDE },
    { "TYPE", "", format_type },
    { "FINGERPRINT", "fingerprint", .shown = IN_DETAILS },
    { "STATE", "state" },
    { "SINCE", "since_time_ms", format_time, WHEN_WIDE },
    { "SCORE", "score", format_score },
    { "STRIKES", "strikes", format_positive },
    { "ANOMALIES", "anomaly_count", format_positive, WHEN_WIDE },
    { "PROBED", "last_probe_time_ms", format_time, WHEN_WIDE },
    { "TEMPERATURE", "readings.temperature_celsius", format_temperature, WHEN_WIDE },
    { "JOB", "allocations" },
    { "REASON", "", format_reason },
    { NULL },
};

static int list_gpus(struct cli *cli)
{
    json_t *request = checked(json_pack("{s:o s:o s:b}", "nodes", join_operands(cli), "state",
                                        split_commas(member(cli->options, "state")), "absent",
                                        option(cli, "all") != NULL));
    print_list(cli, columns, call_for_all(cli, "ListGpus", request, "gpus"));
    if (wants_document(cli) || option(cli, "quiet"))
        return EXIT_SUCCESS;
    json_t *fleet = call(cli, "GetTrust", NULL);
    if (number_of(fleet, "untracked"))
        fprintf(stderr,
                "%" PRIu64 " GPUs are only declared, and never probed. Set gpus.discover for their "
                "agents.\n",
                number_of(fleet, "untracked"));
    json_decref(fleet);
    return EXIT_SUCCESS;
}

static json_t *format_reach(const json_t *tally)
{
    return number_of(tally, "passed")
               ? json_sprintf("%" PRIu64 " of %" PRIu64, number_of(tally, "units_seen"),
                              number_of(tally, "units"))
               : json_string("");
}

static json_t *format_moment(const json_t *anomaly)
{
    const char *request = text_of(anomaly, "request");
    if (*request)
        return json_sprintf("request %s", request);
    return json_is_integer(member(anomaly, "step"))
               ? json_sprintf("step %" PRIu64, number_of(anomaly, "step"))
               : json_string("");
}

static const struct column anomaly_columns[] = {
    { "GPU", "gpu" },
    { "ANOMALY", "kind" },
    { "SEVERITY", "severity" },
    { "TIME", "time_ms", format_time },
    { "JOB", "job", format_positive },
    { "ATTEMPT", "attempt", format_positive, WHEN_WIDE },
    { "USER", "user", .shown = WHEN_WIDE },
    { "RANK", "rank" },
    { "AT", "", format_moment },
    { "SEEN", "detail" },
    { NULL },
};

static void print_section(const struct cli *cli, const json_t *gpu, const char *key,
                          const struct column *section)
{
    if (!json_array_size(member(gpu, key)))
        return;
    putchar('\n');
    print_list(cli, section, json_incref(member(gpu, key)));
}

static void print_gpu(const struct cli *cli, json_t *gpu)
{
    static const struct column orders[] = { { "ORDERED", "purpose" },
                                            { "PROBE", "probe" },
                                            { "RUNS LEFT", "runs" },
                                            { "SEED", "seed" },
                                            { NULL } };
    static const struct column probes[] = {
        { "PROBE", "probe" },
        { "PURPOSE", "purpose" },
        { "PASSED", "passed" },
        { "UNITS", "", format_reach },
        { "SKIPPED", "skipped", format_positive },
        { "LAST SKIP", "skip_reason" },
        { NULL },
    };
    print_details(cli, columns, json_incref(gpu));
    if (wants_document(cli))
        return;
    putchar('\n');
    print_lines(text_of(gpu, "account"));
    print_section(cli, gpu, "anomalies", anomaly_columns + 1);
    print_section(cli, gpu, "orders", orders);
    if (format_is(cli, "wide"))
        print_section(cli, gpu, "probes", probes);
}

static void print_fleet(const struct cli *cli, json_t *fleet)
{
    if (print_document(cli, fleet))
        return;
    print_lines(text_of(fleet, "account"));
    print_section(cli, fleet, "anomalies", anomaly_columns);
}

static json_t *call_about_gpu(struct cli *cli, const char *method)
{
    expect_operands(cli, 1, 1);
    return call(
        cli, method,
        checked(json_pack("{s:s s:s?}", "id", cli->operands[0], "reason", option(cli, "reason"))));
}

static int show(struct cli *cli)
{
    json_t *reply =
        cli->operand_count ? call_about_gpu(cli, "GetGpu") : call(cli, "GetTrust", NULL);
    (cli->operand_count ? print_gpu : print_fleet)(cli, reply);
    json_decref(reply);
    return EXIT_SUCCESS;
}

static int act(struct cli *cli)
{
    json_t *gpu = call_about_gpu(cli, cli->command->method);
    if (!print_document(cli, gpu))
        say(cli, "GPU %s is %s", text_of(gpu, "id"), text_of(gpu, "state"));
    json_decref(gpu);
    return EXIT_SUCCESS;
}

static int quarantine(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *gpu = call(cli, "QuarantineGpu",
                       checked(json_pack("{s:s s:s? s:I s:b}", "id", cli->operands[0], "reason",
                                         option(cli, "reason"), "since_time_ms",
                                         (json_int_t)time_option(cli, "since", 0), "no_recall",
                                         option(cli, "no-recall") != NULL)));
    json_t *onset = checked(format_time(member(gpu, "onset_time_ms")));
    if (!print_document(cli, gpu))
        say(cli, "GPU %s is %s", text_of(gpu, "id"), text_of(gpu, "state"));
    if (number_of(gpu, "onset_time_ms"))
        say(cli, "Its jobs since %s are recalled. `lattice trust impact %s` lists them.",
            json_string_value(onset), text_of(gpu, "id"));
    json_decref(onset);
    json_decref(gpu);
    return EXIT_SUCCESS;
}

static int condemn(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    ask_first(cli, "A condemned GPU can never be put back.", "nothing was condemned");
    return act(cli);
}

static int report(struct cli *cli)
{
    json_decref(call_about_gpu(cli, "ReportAnomaly"));
    say(cli, "Reported");
    return EXIT_SUCCESS;
}

static int resume(struct cli *cli)
{
    expect_operands(cli, 1, 1);
    json_t *fleet =
        call(cli, "ResumeProbe", checked(json_pack("{s:s}", "probe", cli->operands[0])));
    if (!option(cli, "quiet"))
        print_fleet(cli, fleet);
    json_decref(fleet);
    return EXIT_SUCCESS;
}

static const struct cli_option list_options[] = {
    { "state", 0, "STATE,...", "healthy, suspect, quarantined, deep-test or condemned" },
    { "all", 'a', NULL, "also the cards that have left their nodes" },
    { NULL },
};

static const struct cli_option reason_options[] = {
    { "reason", 'r', "TEXT", "kept in the GPU's account" },
    { NULL },
};

static const struct cli_option quarantine_options[] = {
    { "reason", 'r', "TEXT", "kept in the GPU's account" },
    { "since", 0, "TIME", "recall its jobs from then on, in place of the last 7 days" },
    { "no-recall", 0, NULL, "its past results are not in doubt" },
    { NULL },
};

static const struct cli_option condemn_options[] = {
    { "reason", 'r', "TEXT", "kept in the GPU's account" },
    { "yes", 'y', NULL, "do not ask, even on a terminal" },
    { NULL },
};

const struct command gpu_commands[] = {
    { "gpus", "[HOSTLIST...]", "Show GPUs, and how far each is trusted", list_gpus, list_options,
      "  lattice gpus\n"
      "  lattice gpus 'n[1-4]' -o wide\n"
      "  lattice gpus --state suspect,quarantined\n" },
    { "trust show", "[GPU]", "Tell how a GPU came to its state, or how the fleet stands", show,
      NULL,
      "  lattice trust show\n"
      "  lattice trust show n1:0 -o wide\n" },
    { "trust quarantine", "GPU",
      "Take a GPU out of service, move its jobs, and recall its past ones", quarantine,
      quarantine_options,
      "  lattice trust quarantine n1:0 --reason 'loss spikes in job 42' --since 2d\n"
      "  lattice trust quarantine n1:0 --reason 'noisy fan' --no-recall\n" },
    { "trust reinstate", "GPU", "Put it back, with a fresh belief", act, reason_options,
      "  lattice trust reinstate n1:0 --reason 'reseated'\n", "ReinstateGpu" },
    { "trust approve", "GPU", "Let a change happen that waits for approval", act, reason_options,
      "  lattice trust approve n1:0\n", "ApproveGpu" },
    { "trust reject", "GPU", "Turn it down", act, reason_options, "  lattice trust reject n1:0\n",
      "RejectGpu" },
    { "trust test", "GPU", "Start the deep test of a quarantined GPU", act, reason_options,
      "  lattice trust test n1:0\n", "DeepTestGpu" },
    { "trust condemn", "GPU", "Take a GPU out of service for good", condemn, condemn_options,
      "  lattice trust condemn n1:0 --reason 'returned to the vendor' --yes\n", "CondemnGpu" },
    { "trust report", "GPU", "Report something odd in a GPU's work, so that it is probed", report,
      reason_options, "  lattice trust report n1:0 --reason 'NaN in the gradients'\n" },
    { "trust resume", "PROBE", "Let a probe convict again after its cap stopped it", resume, NULL,
      "  lattice trust resume fma\n" },
    { NULL },
};
