#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

static const struct cli_option options[] = {
    { "signal", 's', "SIGNAL", "send this to the ranks of the steps, and cancel nothing" },
    { "batch", 'b', NULL, "send it to the script alone" },
    { "full", 'f', NULL, "send it to the script and its children too" },
    { "me", 0, NULL, "only your own" },
    { "users", 'u', "LIST", "only those of these users" },
    { "name", 'n', "NAME", "only those with this name" },
    { "jobname", 0, "NAME" },
    { "state", 't', "STATE", "only those that are PENDING, or RUNNING" },
    { "partitions", 'p', "LIST", "only those in these vClusters" },
    { "accounts", 'A', "LIST", "only those of these accounts" },
    { "qos", 'q', "LIST", "only those with these QOS" },
    { "reservation", 'R', "NAME", "only those in this reservation" },
    { "nodelist", 'w', "HOSTS", "only those on these nodes" },
    { "interactive", 'i', NULL, "ask before each" },
    { "quiet", 'Q', NULL, "do not complain of jobs that have ended" },
    { "verbose", 'v', NULL, "say what is done" },
    { "clusters", 'M', "NAMES", "this cluster, or all" },
    { "ctld" },
    { "hurry", 'H' },
    { NULL },
};

struct order {
    struct cli *cli;
    int signal;
    const char *scope;
    bool takes_whole_arrays;
    const struct selection *selection;
    /* What was found, each as from read_id_list(). */
    json_t *waiting, *running;
    uint64_t last_array_id;
};

static bool is_agreed(const struct order *order, const char *label)
{
    if (!option(order->cli, "interactive"))
        return true;
    printf("%s job_id=%s [y/n]? ", order->signal == SIGKILL ? "Cancel" : "Signal", label);
    fflush(stdout);
    char answer[16];
    return fgets(answer, sizeof(answer), stdin) && strchr("yY", answer[0]);
}

/* As in Slurm, it is no error to cancel what is gone already. */
static int carry_out(const struct order *order, const json_t *id)
{
    const char *label = text_of(id, "text"), *step = text_of(id, "step");
    bool is_script = strcmp(step, "batch") == 0;
    bool cancels = order->signal == SIGKILL && (!*step || is_script);
    if (!is_agreed(order, label))
        return EXIT_SUCCESS;
    if (option(order->cli, "verbose") && order->signal == SIGKILL)
        tell("Terminating %s %s", *step ? "step" : "job", label);
    else if (option(order->cli, "verbose"))
        tell("Signal %d to %s %s", order->signal, *step ? "step" : "job", label);

    json_t *request = request_for_id(id);
    if (!cancels) {
        set_number(request, "signal", (uint64_t)order->signal);
        if (*step && !is_script)
            set_number(request, "step", strtoull(step, NULL, 10));
        else if (is_script || order->scope)
            set_text(request, "scope", is_script ? "script" : order->scope);
    }
    lattice_error error;
    json_auto_t *job = ask(order->cli, cancels ? "Cancel" : "Signal", request, &error);
    if (job)
        return EXIT_SUCCESS;
    bool is_gone = error.status == LATTICE_ERR_NOT_FOUND || error.status == LATTICE_ERR_STATE;
    bool is_harmless = is_gone && (order->signal == SIGKILL || option(order->cli, "quiet"));
    if (!is_harmless || option(order->cli, "verbose"))
        complain("Kill job error on job %sid %s: %s", *step ? "step " : "", label,
                 error.status == LATTICE_ERR_NOT_FOUND ? "Invalid job id specified"
                                                       : error.message);
    return is_harmless ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void count_tasks(json_t *job, const json_t *id, void *count)
{
    (void)id;
    *(size_t *)count += member(job, "indices") ? json_array_size(member(job, "indices")) : 1;
}

/* Then one call does what would take one for each task. */
static bool selects_all_tasks(const struct order *order, const json_t *job)
{
    json_auto_t *text = format_plain(member(job, "array_id"));
    json_auto_t *ids = read_id_list(text_of(text, ""));
    struct selection some = *order->selection, all = { ids, .folds = true, .only_live = true };
    some.ids = ids;
    size_t selected = 0, live = 0;
    visit_jobs(order->cli, &some, count_tasks, &selected);
    visit_jobs(order->cli, &all, count_tasks, &live);
    return selected == live;
}

/* Takes `text`. */
static void add_id(json_t *list, json_t *text)
{
    json_auto_t *ids = read_id_list(text_of(text, ""));
    json_array_extend(list, ids);
    json_decref(text);
}

static void add_target(json_t *job, const json_t *id, void *userdata)
{
    struct order *order = userdata;
    bool runs = !has_text(job, "status", "PENDING");
    const char *step = text_of(id, "step");
    if (!runs && (order->signal != SIGKILL || *step))
        return;
    uint64_t array_id = number_of(job, "array_id");
    if (array_id && array_id == order->last_array_id)
        return;
    json_t *list = runs ? order->running : order->waiting;
    const json_t *indices = member(job, "indices");
    if (array_id && !member(id, "ranges") && !*step &&
        (order->takes_whole_arrays || (indices && selects_all_tasks(order, job)))) {
        order->last_array_id = array_id;
        add_id(list, json_sprintf("%" PRIu64, array_id));
    } else if (!indices) {
        add_id(list, json_sprintf("%s%s%s", text_of(job, "label"), *step ? "." : "", step));
    } else {
        for (size_t i = 0; i < json_array_size(indices); i++)
            add_id(list, json_sprintf("%" PRIu64 "_%" PRIu64, array_id,
                                      number_of(json_array_get(indices, i), "")));
    }
}

/* Those that wait come first, or they would start on the nodes that the others leave; and later
 * ones before those that they may depend on. */
static int carry_out_all(struct order *order, const struct selection *selection)
{
    json_auto_t *waiting = order->waiting = checked(json_array());
    json_auto_t *running = order->running = checked(json_array());
    order->last_array_id = 0;
    order->selection = selection;
    visit_jobs(order->cli, selection, add_target, order);
    int exit_code = EXIT_SUCCESS;
    for (size_t i = json_array_size(waiting); i-- > 0;)
        exit_code |= carry_out(order, json_array_get(waiting, i));
    for (size_t i = json_array_size(running); i-- > 0;)
        exit_code |= carry_out(order, json_array_get(running, i));
    return exit_code;
}

static int read_signal(const char *text)
{
    int signal = text ? find_signal(text) : SIGKILL;
    if (signal < 1)
        fail("Unknown job signal: %s", text);
    return signal;
}

static json_t *read_ids(const struct cli *cli)
{
    json_t *ids = cli->operand_count ? checked(json_array()) : NULL;
    for (int i = 0; i < cli->operand_count; i++) {
        json_auto_t *more = read_id_list(cli->operands[i]);
        if (!more)
            fail("Invalid job id %s", cli->operands[i]);
        json_array_extend(ids, more);
    }
    return ids;
}

/* A job knows only its vCluster, so `-p debug` could take those that were sent to `gpu` too. */
static void refuse_shared_partitions(struct cli *cli)
{
    json_auto_t *names = list_option(cli, "partitions", false);
    json_auto_t *partitions = json_array_size(names) ? list_partitions(cli) : NULL;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = text_of(json_array_get(names, i), "");
        const json_t *found = find_partition(partitions, name);
        if (found && !has_text(found, "name", name) &&
            json_array_size(member(found, "partitions")) != 1)
            fail("partition %s is one of several names for %s; give job ids, or -p %s for all of "
                 "their jobs",
                 name, text_of(found, "name"), text_of(found, "name"));
    }
}

static struct selection read_filters(struct cli *cli)
{
    static const char *const variables[][2] = {
        { "accounts", "SCANCEL_ACCOUNT" }, { "name", "SCANCEL_NAME" },
        { "qos", "SCANCEL_QOS" },          { "partitions", "SCANCEL_PARTITION" },
        { "state", "SCANCEL_STATE" },      { "users", "SCANCEL_USER" },
    };
    if (option(cli, "jobname"))
        add_option(cli, "name", option(cli, "jobname"));
    for (size_t i = 0; i < LENGTH(variables); i++)
        default_from(cli, variables[i][0], variables[i][1]);
    const char *text = option(cli, "state"), *state = text ? state_named(text) : NULL;
    if (text && (!state || !strstr("PENDING RUNNING SUSPENDED", state)))
        fail("Invalid job state specified: %s", text);

    struct selection selection = read_selection(cli, false);
    selection.only_live = true;
    selection.names = option(cli, "name") ? checked(json_pack("[s]", option(cli, "name"))) : NULL;
    selection.states = state ? checked(json_pack("[s]", state)) : NULL;
    return selection;
}

int scancel_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, options, "scancel [OPTIONS] [JOB[_TASKS][.STEP]...]");
    struct order order = { cli, read_signal(option(cli, "signal")) };
    order.scope = option(cli, "full") ? "all" : option(cli, "batch") ? "script" : NULL;
    json_auto_t *ids = read_ids(cli);
    struct selection selection = read_filters(cli);
    /* By the other filters, all the tasks of an array are alike. */
    order.takes_whole_arrays = !selection.states && !selection.nodes && !selection.names;
    selection.folds = true;
    bool has_filter = !order.takes_whole_arrays || selection.users || selection.partitions ||
                      selection.accounts || selection.qos || selection.reservations;
    if (!ids && !has_filter)
        fail("No job identification provided");
    if (!ids)
        refuse_shared_partitions(cli);

    int exit_code = ids ? EXIT_SUCCESS : carry_out_all(&order, &selection);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *id = json_array_get(ids, i);
        json_auto_t *request = has_filter ? NULL : request_for_id(id);
        json_decref(selection.ids);
        selection.ids = checked(json_pack("[O]", id));
        exit_code |= request ? carry_out(&order, id) : carry_out_all(&order, &selection);
    }
    selection_clear(&selection);
    return exit_code;
}
