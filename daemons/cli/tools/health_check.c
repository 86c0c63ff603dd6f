/* Checks this machine's health, with no cluster. */
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <lattice/health_monitor.h>

#include "tools.h"

enum {
    EXIT_UNANSWERED = 3
};

struct tally {
    size_t ok, warnings, faults, skipped, unanswered;
    json_t *reason; /* One line about the worst, or NULL. */
    int worst;
};

/* Not as die() does, whose status would drain the node. */
static _Noreturn void give_up(const lattice_error *error)
{
    bool is_mistake =
        error->status == LATTICE_ERR_INVALID || error->status == LATTICE_ERR_NOT_FOUND;
    print_error(error);
    exit(is_mistake ? EXIT_USAGE : EXIT_UNANSWERED);
}

static lattice_health_occasion read_occasion(const struct cli *cli)
{
    const char *name = option(cli, "when");
    if (!name || strcmp(name, "periodic") == 0)
        return LATTICE_OCCASION_PERIODIC;
    if (strcmp(name, "preflight") == 0)
        return LATTICE_OCCASION_PREFLIGHT;
    if (strcmp(name, "verify") != 0)
        die_of_usage(cli, "--when is periodic, preflight or verify, not \"%s\"", name);
    return LATTICE_OCCASION_VERIFY;
}

static json_t *listed(const struct cli *cli, const char *name)
{
    json_t *values = split_commas(json_object_get(cli->options, name));
    if (option(cli, name) && json_array_size(values) == 0)
        die_of_usage(cli, "--%s names nothing", name);
    return values;
}

static char made_root[] = "/tmp/lattice-root-XXXXXX", made_link[sizeof(made_root) + 4];

static void remove_made_root(void)
{
    unlink(made_link);
    rmdir(made_root);
}

static bool holds(const char *directory, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", directory, name);
    return access(path, F_OK) == 0;
}

/* A copy of /sys itself is given a directory around it. */
static const char *find_root(const struct cli *cli)
{
    const char *given = option(cli, "root");
    char whole[PATH_MAX];
    if (!given || holds(given, "sys") || !holds(given, "class") || !realpath(given, whole))
        return given;
    if (mkdtemp(made_root)) {
        snprintf(made_link, sizeof(made_link), "%s/sys", made_root);
        atexit(remove_made_root);
    }
    if (!*made_link || symlink(whole, made_link) != 0)
        give_up(&(lattice_error){ LATTICE_ERR_SYSTEM, "cannot make a link in /tmp",
                                  "Name the copy sys, and give --root its parent." });
    return made_root;
}

static lattice_health_monitor *open_monitor(struct cli *cli)
{
    /* The GPUs and the disks would be this machine's, and not the copy's. */
    static const char *const in_a_copy[] = { "kernel", "nic", NULL };
    json_t *only = listed(cli, "only"), *gpus = listed(cli, "gpus");
    const char **names = join_words(only, (char *[]){ NULL });
    const char **uuids = join_words(gpus, (char *[]){ NULL });
    for (const char **uuid = uuids; *uuid; uuid++) {
        if (strncmp(*uuid, "GPU-", 4) != 0)
            die_of_usage(cli, "--gpus takes UUIDs as `nvidia-smi -L` gives them, not \"%s\"",
                         *uuid);
    }
    const char *root = find_root(cli);
    bool reads_copy = root && !option(cli, "monitors");
    const lattice_health_monitor_options options = {
        .size = sizeof(options),
        .settings_path = option(cli, "monitors"),
        .state_dir = option(cli, "state"),
        .root = root,
        .gpu_uuids = *uuids ? uuids : NULL,
        .only = *names       ? names
                : reads_copy ? in_a_copy + (root == made_root)
                             : NULL,
        .flags = LATTICE_MONITOR_ON_REQUEST,
        .log = log_to_stderr,
        .userdata = cli,
    };
    lattice_health_monitor *monitor;
    lattice_error error;
    if (lattice_health_monitor_new(&options, &monitor, &error) != LATTICE_OK)
        give_up(&error);
    free((void *)names);
    free((void *)uuids);
    json_decref(only);
    json_decref(gpus);
    return monitor;
}

/* A signal that ends this process waits until its scripts have been ended, since they have
 * sessions of their own. */
static const lattice_health_report *run_check(lattice_health_monitor *monitor,
                                              const lattice_health_check_request *request)
{
    const lattice_health_report *report = NULL;
    lattice_error error;
    sigset_t ending, usual;
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &ending, &usual);
    struct pollfd watched[] = { { signalfd(-1, &ending, SFD_CLOEXEC), POLLIN },
                                { lattice_health_monitor_get_fd(monitor), POLLIN } };
    if (lattice_health_monitor_start_check(monitor, request, NULL, &error) != LATTICE_OK)
        give_up(&error);
    for (uint64_t count = 0; !report && !watched[0].revents;) {
        poll(watched, 2, -1);
        while (lattice_health_monitor_poll(monitor))
            lattice_health_monitor_confirm(monitor, ++count);
        report = lattice_health_monitor_poll_report(monitor);
    }
    if (!report)
        lattice_health_monitor_free(monitor);
    close(watched[0].fd);
    sigprocmask(SIG_SETMASK, &usual, NULL);
    if (!report)
        exit(EXIT_UNANSWERED);
    return report;
}

static json_t *describe_pairs(const lattice_health_pair *pairs, size_t count)
{
    json_t *object = checked(json_object());
    for (size_t i = 0; i < count; i++)
        json_object_set_new(object, pairs[i].key, checked(json_string(pairs[i].value)));
    return object;
}

static json_t *describe_fault(const lattice_health_event *event)
{
    json_t *codes = checked(json_array());
    for (size_t i = 0; i < event->code_count; i++)
        json_array_append_new(codes, checked(json_string(event->codes[i])));
    return checked(json_pack(
        "{s:s s:s s:b s:s s:o s:o s:o s:s}", "agent", event->agent, "check", event->check, "fatal",
        event->flags & LATTICE_HEALTH_FATAL, "action",
        event->action == LATTICE_ACTION_CUSTOM ? event->custom_action
                                               : lattice_health_action_name(event->action),
        "codes", codes, "entities", describe_pairs(event->entities, event->entity_count),
        "metadata", describe_pairs(event->metadata, event->metadata_count), "message",
        event->message));
}

/* Keeps the first of the highest `rank`. */
static void offer_reason(struct tally *tally, int rank, const char *name, const char *text)
{
    if (rank <= tally->worst)
        return;
    json_decref(tally->reason);
    tally->reason = checked(json_sprintf("%s: %s", name, text));
    tally->worst = rank;
}

static json_t *describe_source(const struct cli *cli, const lattice_health_source *source,
                               struct tally *tally)
{
    json_t *faults = checked(json_array());
    size_t fatal_count = 0;
    for (size_t i = 0; i < source->fault_count; i++) {
        bool is_fatal = source->faults[i]->flags & LATTICE_HEALTH_FATAL;
        json_array_append_new(faults, describe_fault(source->faults[i]));
        fatal_count += is_fatal;
        if (is_fatal || option(cli, "strict"))
            offer_reason(tally, is_fatal ? 3 : 2, source->name, source->faults[i]->message);
    }
    bool is_skipped = source->state == LATTICE_SOURCE_SKIPPED;
    bool is_unanswered = source->state != LATTICE_SOURCE_WATCHING && !is_skipped;
    if (is_unanswered || (is_skipped && option(cli, "only")))
        offer_reason(tally, 1, source->name, source->detail);
    tally->faults += fatal_count;
    tally->warnings += source->fault_count - fatal_count;
    tally->unanswered += is_unanswered;
    tally->skipped += is_skipped;
    tally->ok += source->state == LATTICE_SOURCE_WATCHING && !source->fault_count;
    const char *result = fatal_count ? "fault"
                         : is_unanswered || is_skipped
                             ? lattice_health_source_state_name(source->state)
                         : source->fault_count ? "warning"
                                               : "ok";
    return checked(json_pack("{s:s s:s s:s s:s s:o s:o}", "name", source->name, "result", result,
                             "detail", source->detail, "hint", source->hint, "faults", faults,
                             "readings", describe_pairs(source->readings, source->reading_count)));
}

static void print_row(int width, const char *name, const char *result, const char *detail)
{
    print_text(stdout, name);
    printf("%*s%-*s", width + 2 - (int)strlen(name), "", *detail ? 9 : 0, result);
    print_text(stdout, detail);
}

static void print_source(const struct cli *cli, int width, const lattice_health_source *source)
{
    for (size_t i = 0; i < source->fault_count; i++) {
        const lattice_health_event *event = source->faults[i];
        print_row(width, source->name, event->flags & LATTICE_HEALTH_FATAL ? "fault" : "warning",
                  *event->message ? event->message : event->check);
        if (event->action != LATTICE_ACTION_NONE)
            printf(" [%s]", *event->custom_action ? event->custom_action
                                                  : lattice_health_action_name(event->action));
        putchar('\n');
    }
    bool is_watching = source->state == LATTICE_SOURCE_WATCHING;
    if (!is_watching || !source->fault_count) {
        print_row(width, source->name,
                  is_watching ? "ok" : lattice_health_source_state_name(source->state),
                  source->detail);
        printf("%s%s\n", *source->hint ? ". " : "", source->hint);
    }
    if (!option(cli, "verbose") && !format_is(cli, "wide"))
        return;
    for (size_t i = 0; i < source->reading_count; i++)
        printf("%*s%s: %s\n", width + 11, "", source->readings[i].key, source->readings[i].value);
}

static void print_table(const struct cli *cli, const lattice_health_report *report,
                        const struct tally *tally)
{
    int width = (int)strlen("CHECK");
    for (size_t i = 0; i < report->source_count; i++) {
        if ((int)strlen(report->sources[i]->name) > width)
            width = (int)strlen(report->sources[i]->name);
    }
    print_row(width, "CHECK", "RESULT", "DETAIL");
    putchar('\n');
    for (size_t i = 0; i < report->source_count; i++)
        print_source(cli, width, report->sources[i]);
    printf("\n%zu ok, %zu fault%s, %zu warning%s, %zu skipped, %zu without an answer.\n", tally->ok,
           tally->faults, tally->faults == 1 ? "" : "s", tally->warnings,
           tally->warnings == 1 ? "" : "s", tally->skipped, tally->unanswered);
}

int check_health(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    if (option(cli, "config") && !option(cli, "monitors"))
        die_of_usage(cli, "--config is for the client's settings; give the monitors' with "
                          "--monitors");
    const lattice_health_check_request request = { sizeof(request), read_occasion(cli),
                                                   .timeout_ms = timeout_option(cli) };
    lattice_health_monitor *monitor = open_monitor(cli);
    const lattice_health_report *report = run_check(monitor, &request);
    struct tally tally = { 0 };
    json_t *checks = checked(json_array());
    for (size_t i = 0; i < report->source_count; i++)
        json_array_append_new(checks, describe_source(cli, report->sources[i], &tally));
    if (!tally.ok && !tally.warnings)
        offer_reason(&tally, 1, "health check", "nothing could be checked");
    json_t *document =
        checked(json_pack("{s:b s:s s:o}", "healthy", !tally.reason, "reason",
                          tally.reason ? json_string_value(tally.reason) : "", "checks", checks));
    bool is_printed = print_document(cli, document);
    if (!is_printed && !option(cli, "quiet"))
        print_table(cli, report, &tally);
    else if (!is_printed && tally.reason)
        puts(json_string_value(tally.reason));
    json_decref(document);
    json_decref(tally.reason);
    lattice_health_monitor_free(monitor);
    return tally.worst > 1 ? EXIT_FAILURE : tally.worst ? EXIT_UNANSWERED : EXIT_SUCCESS;
}
