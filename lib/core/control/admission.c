#include "core/control/admission.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include <lattice/hostlist.h>
#include <lattice/script.h>

#include "base/error.h"
#include "base/text.h"
#include "core/message/limit.h"
#include "core/message/mail.h"

enum {
    MOST_WARNINGS = 64,
    /* Of all that a listing shows. It keeps a page of jobs within a message. */
    LARGEST_SPEC_BYTES = 256 << 10,
    LARGEST_ARRAY_BYTES = 200 << 20,
    BYTES_PER_NAMED_NODE = 8,
    MOST_REQUEUES = 100,
    LONGEST_WALLTIME_SECONDS = INT32_MAX,
};

DEFINE_OWNED(lattice_submission, lattice_submission_free)

void lattice__admission_warn(struct lattice__admission *admission, const char *format, ...)
{
    if (!admission->warnings)
        admission->warnings =
            lattice__arena_calloc(admission->arena, MOST_WARNINGS, sizeof(char *));
    if (!admission->warnings || admission->warning_count == MOST_WARNINGS)
        return;
    char line[512];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(line, sizeof(line), format, arguments);
    va_end(arguments);
    for (size_t i = 0; i < admission->warning_count; i++) {
        if (admission->warnings[i] && strcmp(admission->warnings[i], line) == 0)
            return;
    }
    admission->warnings[admission->warning_count++] = lattice__arena_strdup(admission->arena, line);
}

lattice_status lattice__check_size(const char *what, size_t size, size_t limit,
                                   lattice_error *error)
{
    if (size > limit)
        return lattice__fail(error, LATTICE_ERR_LIMIT,
                             "Keep large data in a file that the job reads.",
                             "%s is %zu bytes long, and the limit is %zu", what, size, limit);
    return LATTICE_OK;
}

static lattice_status check_program(const struct lattice__admission *admission,
                                    const PB(AllocationSpec) *spec, lattice_error *error)
{
    int scripts = (*spec->script != '\0') + (spec->raw_script.len > 0);
    int programs = scripts + (*spec->entrypoint != '\0') + (!scripts && spec->n_command);
    if (programs != 1 || (!scripts && spec->n_command && !*spec->command[0]))
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Give one of entrypoint, command, script and raw_script.",
            "the job has %s to run", programs > 1 ? "more than one thing" : "nothing");
    const char *program = !scripts && spec->n_command == 1 ? spec->command[0] : "";
    if (strchr(program, ' ') && !strchr(program, '/'))
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Give each word apart, or give the line as --wrap or entrypoint.",
                             "\"%.100s\" is a command line, not the name of a program", program);
    return lattice__check_size("the script", strlen(spec->script) + spec->raw_script.len,
                               admission->script_limit_bytes, error);
}

static lattice_status read_header(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                  lattice_error *error)
{
    lattice_submission_options options = {
        .size = sizeof(options),
        .current_dir = *spec->submit_dir ? spec->submit_dir : admission->owner->home,
        .now_ms = admission->now_ms,
    };
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    TRY(lattice_submission_new(&options, &submission, error));
    TRY(lattice_submission_read_script(submission, spec->script, strlen(spec->script), NULL,
                                       error));
    const lattice_submission_switches *switches = lattice_submission_get_switches(submission);
    if (switches->test_only || switches->dry_run)
        return lattice__fail(
            error, LATTICE_ERR_INVALID, "Remove that line, and send check_only to submit nothing.",
            "the script's header has --%s", switches->test_only ? "test-only" : "dry-run");
    for (const char *const *line = lattice_submission_get_warnings(submission); *line; line++)
        lattice__admission_warn(admission, "%s", *line);

    /* Packed and unpacked, so that it outlives the submission. */
    PB(AllocationSpec) *header;
    TRY(lattice__spec_to_message(admission->arena, lattice_submission_get_spec(submission), &header,
                                 error));
    OWNED(lattice__buffer_clear) struct lattice__buffer packed = { 0 };
    lattice__message_pack(header, &packed);
    if (packed.failed)
        return lattice__fail_nomem(error);
    TRY(lattice__message_unpack(admission->arena, PB_TYPE(allocation_spec), packed.data,
                                packed.size, &header, error));
    if (*spec->working_dir && !*spec->submit_dir)
        spec->submit_dir = spec->working_dir;
    spec->script = "";
    lattice__message_fill(spec, header);
    return LATTICE_OK;
}

static lattice_status admit_session(const struct lattice__admission *admission,
                                    PB(AllocationSpec) *spec, lattice_error *error)
{
    const char *surplus = NULL;
    if (*spec->script || spec->raw_script.len || *spec->entrypoint || spec->n_command)
        surplus = "have something to run";
    else if (*spec->input || *spec->output || *spec->error_output)
        surplus = "have files for input and output";
    else if (spec->task_group)
        surplus = "be an array";
    else if (admission->is_in_dag)
        surplus = "be part of a DAG";
    if (surplus)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Launch steps in it, or submit a job.",
                             "a session cannot %s", surplus);
    if (!*spec->name)
        spec->name = "session";
    return LATTICE_OK;
}

lattice_status lattice__admit_program(struct lattice__admission *admission,
                                      PB(AllocationSpec) *spec, lattice_error *error)
{
    if (spec->session)
        return admit_session(admission, spec, error);
    TRY(check_program(admission, spec, error));
    if (*spec->script)
        TRY(read_header(admission, spec, error));
    if (!*spec->name) {
        const char *program = spec->n_command ? spec->command[0] : spec->entrypoint;
        program = spec->raw_script.len ? "script" : program + strspn(program, " \t\n");
        size_t size = strcspn(program, " \t\n");
        const char *slash = memrchr(program, '/', size), *base = slash ? slash + 1 : program;
        spec->name = lattice__arena_memdup(admission->arena, base, size - (size_t)(base - program));
    }
    if (*spec->entrypoint) {
        char *words[] = { "/bin/sh", "-c", spec->entrypoint };
        spec->command = lattice__arena_memdup(admission->arena, words, sizeof(words));
        spec->n_command = ARRAY_LENGTH(words);
        spec->entrypoint = "";
    }
    return admission->arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}

lattice_status lattice__check_variable_name(const char *name, lattice_error *error)
{
    if (!*name || strchr(name, '='))
        return lattice__fail(error, LATTICE_ERR_INVALID, "A name is not empty, and has no '='.",
                             "\"%s\" cannot name a variable", name);
    return LATTICE_OK;
}

lattice_status lattice__check_variables(ProtobufCBinaryData all, lattice_error *error)
{
    if (all.len && all.data[all.len - 1] != '\0')
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "End each NAME=value with a NUL, or use env.",
                             "inherited_env does not end with a NUL");
    return LATTICE_OK;
}

/* Of two variables with one name, the first is the one that the job gets. */
lattice_status lattice__admit_environment(struct lattice__admission *admission,
                                          PB(AllocationSpec) *spec, lattice_error *error)
{
    ProtobufCBinaryData *all = &spec->inherited_env;
    TRY(lattice__check_variables(*all, error));
    OWNED(lattice__buffer_clear) struct lattice__buffer joined = { 0 };
    for (size_t i = 0; i < spec->n_env; i++) {
        const char *name = spec->env[i]->key;
        TRY(lattice__check_variable_name(name, error));
        lattice__buffer_format(&joined, "%s=%s%c", name, spec->env[i]->value, '\0');
    }
    lattice__buffer_append(&joined, all->data, all->len);
    TRY(lattice__check_size("the environment", joined.size, LATTICE__LARGEST_ENVIRONMENT, error));

    *all = (ProtobufCBinaryData){ 0, lattice__arena_calloc(admission->arena, joined.size, 1) };
    if (joined.failed || !all->data)
        return lattice__fail_nomem(error);
    for (size_t at = 0, size; at < joined.size; at += size) {
        size = strlen(joined.data + at) + 1;
        if (!lattice__variable_is_token(joined.data + at)) {
            memcpy(all->data + all->len, joined.data + at, size);
            all->len += size;
        }
    }
    spec->n_env = 0;
    return LATTICE_OK;
}

lattice_status lattice__check_working_dir(const char *path, lattice_error *error)
{
    TRY(lattice__check_size("the working directory", strlen(path), LATTICE__LONGEST_PATH, error));
    if (*path != '/')
        return lattice__fail(error, LATTICE_ERR_INVALID, "Start it with '/'.",
                             "the working directory \"%s\" is not absolute", path);
    return LATTICE_OK;
}

static lattice_status check_text(const PB(AllocationSpec) *spec, lattice_error *error)
{
    const struct {
        const char *what, *text;
        size_t limit;
    } texts[] = {
        { "the name", spec->name, LATTICE__LONGEST_LABEL },
        { "the account", spec->account, LATTICE__LONGEST_LABEL },
        { "the project", spec->project, LATTICE__LONGEST_LABEL },
        { "the id", spec->id, LATTICE__LONGEST_LABEL },
        { "the input path", spec->input, LATTICE__LONGEST_PATH },
        { "the output path", spec->output, LATTICE__LONGEST_PATH },
        { "the error path", spec->error_output, LATTICE__LONGEST_PATH },
    };
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        TRY(lattice__check_size(texts[i].what, strlen(texts[i].text), texts[i].limit, error));
    TRY(lattice__check_working_dir(spec->working_dir, error));

    size_t shown = protobuf_c_message_get_packed_size(&spec->base) - spec->raw_script.len -
                   spec->inherited_env.len;
    return lattice__check_size("the job's command with its other options", shown,
                               LARGEST_SPEC_BYTES, error);
}

/* So that the sum over a million jobs cannot overflow. */
#define MOST_BANDWIDTH_BYTES (UINT64_C(1) << 43)

lattice_status lattice__check_most(const char *what, uint64_t value, uint64_t most,
                                   lattice_error *error)
{
    if (value <= most)
        return LATTICE_OK;
    lattice__describe(error, LATTICE_ERR_INVALID, "", "%s cannot be %" PRIu64, what, value);
    lattice__error_set_hint(error, "It must be at most %" PRIu64 ".", most);
    return LATTICE_ERR_INVALID;
}

static lattice_status check_lifecycle(struct lattice__admission *admission,
                                      const PB(Lifecycle) *lifecycle, lattice_error *error)
{
    TRY(lattice__check_most("the priority", lifecycle->preemption_class, LATTICE__HIGHEST_CLASS,
                            error));
    TRY(lattice__check_most("max_requeues", lifecycle->max_requeues, MOST_REQUEUES, error));
    TRY(lattice__check_most("the signal", lifecycle->signal, NSIG - 1, error));
    TRY(lattice__check_most("the walltime in seconds", lifecycle->walltime_seconds,
                            LONGEST_WALLTIME_SECONDS, error));
    TRY(lattice__check_most("the begin time", lifecycle->begin_time_ms, INT64_MAX, error));
    if (lifecycle->nice < 0 && !admission->is_admin)
        return lattice__fail(error, LATTICE_ERR_DENIED, "Use 0 or more.",
                             "only an admin may set nice to %d", lifecycle->nice);
    return LATTICE_OK;
}

static void warn_of_signal(struct lattice__admission *admission, const PB(Lifecycle) *lifecycle)
{
    if (lifecycle->signal && !lifecycle->walltime_seconds)
        lattice__admission_warn(admission, "the signal has no effect: the job has no time limit");
    else if (lifecycle->signal && lifecycle->signal_seconds >= lifecycle->walltime_seconds)
        lattice__admission_warn(
            admission, "the signal is due before the job starts, so it comes after one second");
}

lattice_status lattice__check_limit(const char *name, int64_t value, lattice_error *error)
{
    if (lattice__limit_resource(name) < 0 || value < -1)
        return lattice__fail(error, LATTICE_ERR_INVALID,
                             "Name it as setrlimit(2) does, such as \"nofile\"; -1 is unlimited.",
                             "\"%s\" cannot be limited to %" PRId64, name, value);
    return LATTICE_OK;
}

static lattice_status check_limits(const PB(AllocationSpec) *spec, lattice_error *error)
{
    for (size_t i = 0; i < spec->n_limits; i++)
        TRY(lattice__check_limit(spec->limits[i]->key, spec->limits[i]->value, error));
    return lattice__check_most("the umask", spec->has_umask_case ? spec->umask : 0, 0777, error);
}

static lattice_status settle_mail(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                  lattice_error *error)
{
    struct lattice__mail_types types = lattice__mail_types_read(spec->mail_type);
    if (types.has_unknown)
        return lattice__fail(error, LATTICE_ERR_INVALID, LATTICE__MAIL_TYPES_HINT,
                             "mail_type cannot be \"%.80s\"", spec->mail_type);
    if (*spec->mail_type)
        spec->mail_type =
            lattice__arena_strdup(admission->arena, lattice__mail_types_write(types.set).text);
    return spec->mail_type ? lattice__mail_users_check(spec->mail_user, error)
                           : lattice__fail_nomem(error);
}

static lattice_status settle_tenant(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                    lattice_error *error)
{
    const lattice_state *state = admission->scheduling->state;
    if (*spec->tenant)
        return lattice__state_find_tenant(state, spec->tenant, &(struct lattice__tenant *){ 0 },
                                          error);
    spec->tenant = lattice__spec_tenant(state, spec);
    if (*spec->account && strcmp(spec->account, spec->tenant) != 0)
        lattice__admission_warn(admission,
                                "the account \"%s\" names no tenant, so the job belongs to \"%s\"",
                                spec->account, spec->tenant);
    return LATTICE_OK;
}

static lattice_status settle_array(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                                   lattice_error *error)
{
    const lattice_state *state = admission->scheduling->state;
    struct lattice__indices indices = { .count = 1 };
    if (spec->task_group) {
        TRY(lattice__array_parse(spec->task_group, state->records->config.max_array_size, &indices,
                                 error));
        lattice_free(indices.items);
        spec->task_group->concurrency = indices.concurrency;
        spec->task_group->indices = lattice__arena_memdup(
            admission->arena, spec->task_group->indices, strcspn(spec->task_group->indices, "%"));
        if (admission->arena->failed)
            return lattice__fail_nomem(error);
    }
    admission->task_count = spec->task_group ? indices.count : 0;
    return lattice__check_quotas(lattice__state_tenant(state, spec->tenant), admission->owner->user,
                                 spec, indices.count, error);
}

/* Each task is scheduled, and goes into the ledger, with all of the options. */
static lattice_status check_array_size(const struct lattice__admission *admission,
                                       const PB(AllocationSpec) *spec, lattice_error *error)
{
    size_t named, excluded;
    TRY(lattice_hostlist_count(spec->resources->constraints->nodelist, &named, error));
    TRY(lattice_hostlist_count(spec->resources->constraints->exclude, &excluded, error));
    size_t bytes = protobuf_c_message_get_packed_size(&spec->base) - spec->raw_script.len -
                   spec->inherited_env.len - strlen(spec->task_group->indices) +
                   (named + excluded) * BYTES_PER_NAMED_NODE;
    if (bytes * admission->task_count > LARGEST_ARRAY_BYTES)
        return lattice__fail(
            error, LATTICE_ERR_LIMIT,
            "Put a long command in a script, name fewer nodes, or split the array.",
            "with %zu bytes of options for each task, an array can have %zu tasks", bytes,
            LARGEST_ARRAY_BYTES / bytes);
    return LATTICE_OK;
}

lattice_status lattice__admit(struct lattice__admission *admission, PB(AllocationSpec) *spec,
                              lattice_error *error)
{
    TRY(lattice__admit_program(admission, spec, error));
    TRY(lattice__admit_environment(admission, spec, error));
    if (!*spec->working_dir)
        spec->working_dir = admission->owner->home;
    if (!*spec->submit_dir)
        spec->submit_dir = spec->working_dir;
    TRY(check_text(spec, error));
    if (!spec->lifecycle)
        spec->lifecycle = lattice__message_new(admission->arena, PB_TYPE(lifecycle));
    if (!spec->resources)
        spec->resources = lattice__message_new(admission->arena, PB_TYPE(resources));
    if (spec->resources && !spec->resources->constraints)
        spec->resources->constraints = lattice__message_new(admission->arena, PB_TYPE(constraints));
    if (admission->arena->failed)
        return lattice__fail_nomem(error);
    TRY(check_lifecycle(admission, spec->lifecycle, error));
    TRY(lattice__check_most("the storage bandwidth",
                            lattice__spec_resources(spec)->storage_bandwidth_bytes,
                            MOST_BANDWIDTH_BYTES, error));
    TRY(check_limits(spec, error));
    TRY(settle_mail(admission, spec, error));
    TRY(settle_tenant(admission, spec, error));
    TRY(settle_array(admission, spec, error));
    TRY(lattice__admit_dependencies(admission, spec, error));
    TRY(lattice__admit_policy(admission, spec, error));
    if (spec->task_group)
        TRY(check_array_size(admission, spec, error));
    warn_of_signal(admission, spec->lifecycle);
    return admission->arena->failed ? lattice__fail_nomem(error) : LATTICE_OK;
}
