/* scontrol's commands, but for `show`. Its messages start with no name, as Slurm's do. */
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "report.h"

static const char usage[] =
    "scontrol [OPTIONS] COMMAND\n\n"
    "  show job|step|node|partition|reservation [NAME]\n"
    "  show hostnames|hostlist|hostlistsorted [HOSTS]\n"
    "  show config\n"
    "  hold|release|requeue|requeuehold JOB...\n"
    "  update JobId=JOB TimeLimit=[+|-]TIME|Nice=N|Name=TEXT|Comment=TEXT...\n"
    "  update NodeName=HOSTS State=DRAIN|DOWN|RESUME [Reason=TEXT]\n"
    "  update NodeName=HOSTS Features=LIST\n"
    "  ping";

static const struct cli_option options[] = {
    { "oneliner", 'o', NULL, "print each record on one line" },
    { "clusters", 'M', "NAME", "this cluster" },
    { "all", 'a' },
    { "details", 'd' },
    { "hide" },
    { "local" },
    { "quiet", 'Q' },
    { "verbose", 'v' },
    { "help", 'h' },
    { NULL },
};

int refuse(const char *format, ...)
{
    char line[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    print_text(stderr, line);
    fputc('\n', stderr);
    return EXIT_FAILURE;
}

bool abbreviates(const char *word, const char *keyword, size_t least)
{
    return strlen(word) >= least && strncasecmp(word, keyword, strlen(word)) == 0;
}

struct change {
    struct cli *cli;
    const char *method;
    json_t *members;   /* Of the request, besides the job. */
    int64_t extension; /* Of the time limit, in seconds. */
    json_t *jobs;
};

static int send_change(const struct change *change, json_t *request, const char *label)
{
    json_object_update(request, change->members);
    lattice_error error;
    json_auto_t *job = ask(change->cli, change->method, request, &error);
    if (job)
        return EXIT_SUCCESS;
    if (error.status == LATTICE_ERR_NOT_FOUND)
        return refuse("Invalid job id specified for job %s", label);
    complain_of(NULL, &error);
    return EXIT_FAILURE;
}

static void keep_job(json_t *job, const json_t *id, void *userdata)
{
    (void)id;
    json_array_append_new(((struct change *)userdata)->jobs,
                          checked(json_pack("{s:O s:O}", "label", member(job, "label"), "limit",
                                            member(job, "limit"))));
}

/* One call for each job, where one cannot name them all or their limits differ. */
static int change_each(struct change *change, const struct selection *selection, const char *label)
{
    json_auto_t *jobs = change->jobs = checked(json_array());
    visit_jobs(change->cli, selection, keep_job, change);
    int exit_code =
        json_array_size(jobs) ? 0 : refuse("Invalid job id specified for job %s", label);
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        json_t *request = request_for(member(job, "label"));
        int64_t limit = (int64_t)number_of(job, "limit");
        if (change->extension && (limit == FOREVER || limit + change->extension <= 0)) {
            json_decref(request);
            exit_code = refuse("Requested time limit is invalid for job %s", text_of(job, "label"));
            continue;
        }
        if (change->extension)
            set_number(request, "walltime_seconds", (uint64_t)(limit + change->extension));
        exit_code |= send_change(change, request, text_of(job, "label"));
    }
    return exit_code;
}

const char *value_of(const char *word, const char *keyword, size_t least)
{
    size_t size = strcspn(word, "=");
    return word[size] && size >= least && strncasecmp(word, keyword, size) == 0 ? word + size + 1
                                                                                : NULL;
}

static int change_jobs(struct change *change, const char *text)
{
    const char *name =
        value_of(text, "Name", 4) ? value_of(text, "Name", 4) : value_of(text, "JobName", 4);
    json_auto_t *names = name ? checked(json_pack("[s]", name)) : NULL;
    if (name)
        return change_each(change, &(struct selection){ .names = names, .only_live = true }, name);

    text = value_of(text, "JobId", 3) ? value_of(text, "JobId", 3) : text;
    json_auto_t *ids = read_id_list(text);
    if (!ids || strchr(text, '.'))
        return refuse("Invalid job id specified for job %s", text);
    int exit_code = EXIT_SUCCESS;
    for (size_t i = 0; i < json_array_size(ids); i++) {
        json_t *id = json_array_get(ids, i);
        json_t *request = change->extension ? NULL : request_for_id(id);
        json_auto_t *one = checked(json_pack("[O]", id));
        const char *label = text_of(id, "text");
        exit_code |=
            request ? send_change(change, request, label)
                    : change_each(change, &(struct selection){ one, .only_live = true }, label);
    }
    return exit_code;
}

static int refuse_parameter(const char *word)
{
    refuse("Update of this parameter is not supported: %s", word);
    return refuse("Request aborted");
}

static void read_limit(struct change *change, const char *text, int sign)
{
    if (!sign && (*text == '+' || (*text == '-' && strcmp(text, "-1") != 0)))
        sign = *text++ == '+' ? 1 : -1;
    lattice_submission *submission = read_value("time", text);
    uint64_t seconds = submission ? lattice_submission_get_spec(submission)->walltime_seconds : 0;
    if (!submission || (sign && !seconds))
        fail("Invalid TimeLimit value");
    lattice_submission_free(submission);
    change->extension = sign * (int64_t)seconds;
    if (!sign)
        set_number(change->members, "walltime_seconds", seconds);
}

static bool read_job_change(struct change *change, const char *word)
{
    const char *value;
    if ((value = value_of(word, "TimeLimit", 5))) {
        read_limit(change, value, 0);
    } else if ((value = value_of(word, "TimeLimit+", 10))) {
        read_limit(change, value, 1);
    } else if ((value = value_of(word, "TimeLimit-", 10))) {
        read_limit(change, value, -1);
    } else if ((value = value_of(word, "Nice", 2))) {
        lattice_submission *submission = read_value("nice", value);
        if (!submission)
            fail("Invalid Nice value");
        json_object_set_new(change->members, "nice",
                            json_integer(lattice_submission_get_spec(submission)->nice));
        lattice_submission_free(submission);
    } else if ((value = value_of(word, "Name", 2)) || (value = value_of(word, "JobName", 4))) {
        set_text(change->members, "name", value);
    } else if ((value = value_of(word, "Comment", 3))) {
        set_text(change->members, "comment", value);
    }
    return value;
}

/* `skipped` is the word that named the jobs. */
static int update_jobs(struct cli *cli, char **words, const char *ids, const char *skipped)
{
    json_auto_t *members = checked(json_object());
    struct change change = { cli, "Update", members };
    for (; *words; words++) {
        if (*words != skipped && *words != ids && !read_job_change(&change, *words))
            return refuse_parameter(*words);
    }
    if (!json_object_size(members) && !change.extension)
        return refuse("No changes specified");
    return change_jobs(&change, ids);
}

static int change_nodes(struct cli *cli, const char *method, const char *nodes, const char *key,
                        json_t *value)
{
    json_t *request = checked(json_pack("{s:s}", "nodes", nodes));
    if (value)
        json_object_set_new(request, key, value);
    lattice_error error;
    json_auto_t *reply = ask(cli, method, request, &error);
    if (reply)
        return EXIT_SUCCESS;
    return refuse("slurm_update error: %s", error.status == LATTICE_ERR_NOT_FOUND
                                                ? "Invalid node name specified"
                                                : error.message);
}

static int set_node_state(struct cli *cli, const char *nodes, const char *state, const char *reason)
{
    bool drains = abbreviates(state, "DRAIN", 3);
    if (drains || abbreviates(state, "DOWN", 2)) {
        if (!reason || !*reason)
            return refuse("You must specify a reason when DOWNING or DRAINING a node. "
                          "Request denied");
        return change_nodes(cli, drains ? "DrainNode" : "DisableNode", nodes, "reason",
                            checked(json_string(reason)));
    }
    bool undrains = abbreviates(state, "UNDRAIN", 3);
    if (!undrains && !abbreviates(state, "RESUME", 3) && !abbreviates(state, "IDLE", 2))
        return refuse(
            "Invalid input: State=%s; the states are DRAIN, DOWN, UNDRAIN, RESUME and IDLE", state);
    return change_nodes(cli, "UndrainNode", nodes, NULL, NULL) ||
           (!undrains && change_nodes(cli, "EnableNode", nodes, NULL, NULL));
}

static int update_nodes(struct cli *cli, char **words, const char *nodes, const char *skipped)
{
    const char *state = NULL, *reason = NULL, *features = NULL, *value;
    for (; *words; words++) {
        if ((value = value_of(*words, "State", 1)))
            state = value;
        else if ((value = value_of(*words, "Reason", 1)))
            reason = value;
        else if ((value = value_of(*words, "Features", 1)) ||
                 (value = value_of(*words, "AvailableFeatures", 3)))
            features = value;
        else if (*words != skipped && *words != nodes)
            return refuse_parameter(*words);
    }
    if (!state && (!features || reason))
        return refuse("No changes specified%s", reason ? ": a reason goes with a State" : "");
    if (state && set_node_state(cli, nodes, state, reason) != EXIT_SUCCESS)
        return EXIT_FAILURE;
    if (!features)
        return EXIT_SUCCESS;
    json_auto_t *texts = checked(json_pack("[s]", features));
    return change_nodes(cli, "UpdateNode", nodes, "set",
                        checked(json_pack("{s:o s:b}", "features", split_commas(texts),
                                          "no_features", !*features)));
}

/* What is updated can also be given as two words: "job 12". */
static int update(struct cli *cli, char **words)
{
    for (char **word = words; *word; word++) {
        const char *ids = abbreviates(*word, "JobId", 3) ? word[1] : value_of(*word, "JobId", 3);
        const char *nodes =
            abbreviates(*word, "NodeName", 3) ? word[1] : value_of(*word, "NodeName", 3);
        if (ids)
            return update_jobs(cli, words, ids, *word);
        if (nodes)
            return update_nodes(cli, words, nodes, *word);
    }
    refuse("No valid entity in update command");
    return refuse("Input line must include \"NodeName\" or \"JobId\"");
}

static const struct {
    const char *keyword, *method;
    size_t least;
    bool holds;
} job_verbs[] = {
    { "hold", "Hold", 4 },       { "holdu", "Hold", 5 },      { "uhold", "Hold", 5 },
    { "release", "Release", 3 }, { "requeue", "Requeue", 3 }, { "requeuehold", "Requeue", 8, true },
};

static int apply_verb(struct cli *cli, size_t verb)
{
    json_auto_t *members =
        checked(job_verbs[verb].holds ? json_pack("{s:b}", "hold", true) : json_object());
    struct change change = { cli, job_verbs[verb].method, members };
    int exit_code = EXIT_SUCCESS;
    for (int i = 1; i < cli->operand_count; i++)
        exit_code |= change_jobs(&change, cli->operands[i]);
    return exit_code;
}

int scontrol_main(struct cli *cli, int count, char **words)
{
    read_options(cli, count, words, options, usage);
    check_clusters(cli);
    char **operands = cli->operands;
    const char *keyword = operands[0];
    if (!keyword)
        return refuse("scontrol needs a command; `scontrol --help` lists them");
    if (abbreviates(keyword, "ping", 3))
        return show_ping(cli);
    if (abbreviates(keyword, "version", 4))
        return print_version();

    size_t verb = 0;
    while (verb < LENGTH(job_verbs) &&
           !abbreviates(keyword, job_verbs[verb].keyword, job_verbs[verb].least))
        verb++;
    bool shows = abbreviates(keyword, "show", 3);
    if (verb == LENGTH(job_verbs) && !shows && !abbreviates(keyword, "update", 1))
        return refuse("invalid keyword: %s", keyword);
    if (cli->operand_count < 2 || (shows && cli->operand_count > 3))
        return refuse("too %s arguments for keyword:%s", operands[1] ? "many" : "few", keyword);
    if (verb < LENGTH(job_verbs))
        return apply_verb(cli, verb);
    return shows ? show_entity(cli, operands[1], operands[2]) : update(cli, operands + 1);
}
