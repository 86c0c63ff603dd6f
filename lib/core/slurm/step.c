/* One step of a workflow. A key is a submit option, or else a field of the API's allocation, so the
 * flat form and the nested one can be mixed. */
#include <string.h>

#include "base/text.h"
#include "core/message/job.h"
#include "core/message/workload.h"
#include "core/slurm/dag_file.h"
#include "core/slurm/submission.h"

enum {
    NAME_BYTES = 64
};

struct step {
    const struct lattice__dag_reader *reader;
    PB(AllocationSpec) *spec;
    struct lattice__word *settings;
    size_t setting_count;
    const struct lattice__value *script, *depends_on, *type, *concurrency;
};

static const char *const own_keys[] = { "template", "range", "type", "concurrency" };

static void copy_replacing(char to[NAME_BYTES], const char *from, char old, char new)
{
    lattice__text_format(to, NAME_BYTES, "%s", from);
    while ((to = strchr(to, old)))
        *to = new;
}

/* Not those about submitting, nor those that a map or a list says better. */
static bool is_for_steps(const struct lattice__option *option)
{
    static lattice__take_fn *const left_out[] = {
        lattice__take_switch,     lattice__take_tag,        lattice__take_variable,
        lattice__take_dependency, lattice__take_depends_on,
    };
    for (size_t i = 0; i < ARRAY_LENGTH(left_out); i++) {
        if (option->take == left_out[i])
            return false;
    }
    return !(option->traits & (LATTICE__NOT_IN_HEADER | LATTICE__SBATCH_ONLY));
}

static const struct lattice__option *option_for(const char *key)
{
    char name[NAME_BYTES];
    key = strcmp(key, "output") == 0        ? "output-file"
          : strcmp(key, "data_mounts") == 0 ? "data-mount"
                                            : key;
    copy_replacing(name, key, '_', '-');
    struct lattice__words words = { .place.source = LATTICE__FROM_COMMAND_LINE };
    const struct lattice__option *option = lattice__option_named(&words, name);
    return option && is_for_steps(option) ? option : NULL;
}

static lattice_status refuse_key(const struct lattice__value *value, lattice_error *error)
{
    char word[NAME_BYTES], nearest[NAME_BYTES];
    copy_replacing(word, value->key, '_', '-');
    struct lattice__spelling spelling = { .word = word };
    const ProtobufCMessageDescriptor *type = PB_TYPE(allocation_spec);
    for (unsigned i = 0; i < type->n_fields; i++)
        lattice__spelling_offer(&spelling, type->fields[i].name);
    for (size_t i = 0; i < ARRAY_LENGTH(own_keys); i++)
        lattice__spelling_offer(&spelling, own_keys[i]);
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (is_for_steps(option))
            lattice__spelling_offer(&spelling, option->name);
    }
    lattice__describe(error, LATTICE_ERR_INVALID,
                      "Use depends_on, an option of `lattice submit`, or a field of the API.",
                      "%s:%zu: a step has no key \"%.80s\"", value->file_name, value->line,
                      value->key);
    if (spelling.nearest) {
        copy_replacing(nearest, spelling.nearest, '-', '_');
        lattice__error_set_hint(error, "Did you mean \"%s\"?", nearest);
    }
    return LATTICE_ERR_INVALID;
}

static lattice_status add_setting(struct step *step, const struct lattice__option *option,
                                  const struct lattice__value *value, lattice_error *error)
{
    OWNED(lattice__buffer_clear) struct lattice__buffer word = { 0 };
    bool is_on = true, is_switch = !option->value_name;
    if (is_switch)
        TRY(lattice__value_to_flag(value, &is_on, error));
    else if (option->take == lattice__take_flag || option->take == lattice__take_requeue)
        is_switch = lattice__value_to_flag(value, &is_on, NULL) == LATTICE_OK;
    if (!is_on && option->take != lattice__take_requeue)
        return LATTICE_OK;
    lattice__buffer_format(&word, "--%s%s", is_on ? "" : "no-", option->name);

    const struct lattice__value *items = NULL;
    size_t count = 0;
    if (!is_switch) {
        TRY(lattice__value_to_texts(value, &items, &count, error));
        lattice__buffer_append_text(&word, "=");
    }
    for (size_t i = 0; i < count; i++)
        lattice__buffer_format(&word, "%s%s", i ? "," : "", items[i].text);
    const char *text = word.failed ? NULL : lattice__arena_strdup(step->reader->arena, word.data);
    step->settings[step->setting_count++] = (struct lattice__word){ text, value->line };
    return text ? LATTICE_OK : lattice__fail_nomem(error);
}

/* Each is a use of the option, since a path can have commas. */
static lattice_status add_data_mounts(struct step *step, const struct lattice__option *option,
                                      const struct lattice__value *list, lattice_error *error)
{
    for (size_t i = 0; i < list->count; i++)
        TRY(add_setting(step, option, &list->items[i], error));
    return LATTICE_OK;
}

/* These are read once the rest is known. */
static const struct lattice__value **place_for(struct step *step, const char *key)
{
    return strcmp(key, "script") == 0                                         ? &step->script
           : strcmp(key, "type") == 0                                         ? &step->type
           : strcmp(key, "concurrency") == 0                                  ? &step->concurrency
           : strcmp(key, "depends_on") == 0 || strcmp(key, "depends-on") == 0 ? &step->depends_on
                                                                              : NULL;
}

static lattice_status read_key(struct step *step, const struct lattice__value *value,
                               lattice_error *error)
{
    const struct lattice__value **place = place_for(step, value->key);
    const struct lattice__option *option = option_for(value->key);
    bool is_field =
        strcmp(value->key, "range") == 0 || strcmp(value->key, "constraints") == 0 ||
        protobuf_c_message_descriptor_get_field_by_name(PB_TYPE(allocation_spec), value->key);
    if (!place && !option && !is_field)
        return refuse_key(value, error);
    if (value->kind == LATTICE__VALUE_NULL)
        return LATTICE_OK;
    if (place) {
        *place = value;
        return LATTICE_OK;
    }
    /* A name is a field, so that it can be told from the one that a script gives. */
    if (is_field && (!option || value->kind == LATTICE__VALUE_MAP || !strcmp(value->key, "name")))
        return lattice__value_to_field(step->reader->arena, value, step->spec, error);
    if (option->take == lattice__take_data_mount && value->kind == LATTICE__VALUE_LIST)
        return add_data_mounts(step, option, value, error);
    return add_setting(step, option, value, error);
}

static size_t most_settings(const struct lattice__value *map)
{
    size_t count = 0;
    for (size_t i = 0; map && i < map->count; i++)
        count += map->items[i].kind == LATTICE__VALUE_LIST ? map->items[i].count + 1 : 1;
    return count;
}

static lattice_status read_keys(struct step *step, const struct lattice__value *map,
                                lattice_error *error)
{
    const struct lattice__value *template = lattice__value_get(map, "template");
    TRY(lattice__value_expect(template, LATTICE__VALUE_MAP, error));
    size_t inner_count = template ? template->count : 0;
    step->settings =
        lattice__arena_calloc(step->reader->arena, most_settings(map) + most_settings(template) + 1,
                              sizeof(*step->settings));
    if (!step->settings)
        return lattice__fail_nomem(error);
    for (size_t i = 0; i < map->count; i++) {
        if (&map->items[i] != template)
            TRY(read_key(step, &map->items[i], error));
    }
    for (size_t i = 0; i < inner_count; i++) {
        const struct lattice__value *value = &template->items[i];
        if (lattice__value_get(map, value->key))
            return lattice__value_fail(value, error, "Keep one of them.",
                                       "it is both in the template and beside it");
        TRY(read_key(step, value, error));
    }
    return LATTICE_OK;
}

/* A value of several lines is the script itself. Without a script, a stand-in has no header. */
static lattice_status read_script(const struct step *step, lattice_submission *submission,
                                  lattice_error *error)
{
    const char *text = step->script ? step->script->text : "true\n";
    if (strchr(text, '\n'))
        return lattice_submission_read_script(submission, text, strlen(text), NULL, error);
    OWNED(lattice__buffer_clear) struct lattice__buffer file = { 0 };
    TRY(step->reader->load_script(text, &file, step->reader->userdata, error));
    return lattice_submission_read_script(submission, file.data, file.size, text, error);
}

/* What is the submitter's travels once, in the defaults. */
static void drop_inherited(PB(AllocationSpec) *spec, const PB(AllocationSpec) *submitter)
{
    ProtobufCBinaryData own = spec->inherited_env, usual = submitter->inherited_env;
    if (own.len == usual.len && (!own.len || memcmp(own.data, usual.data, own.len) == 0))
        spec->inherited_env.len = 0;
    if (strcmp(spec->working_dir, spec->submit_dir) == 0)
        spec->working_dir = "";
    spec->submit_dir = "";
}

static lattice_status apply_settings(struct step *step, const struct lattice__value *map,
                                     lattice_error *error)
{
    const struct lattice__dag_reader *reader = step->reader;
    struct lattice__words words = {
        .next = step->settings,
        .end = step->settings + step->setting_count,
        .place = { LATTICE__FROM_COMMAND_LINE, map->file_name },
    };
    OWNED(lattice_submission_free) lattice_submission *submission = NULL;
    TRY(lattice__submission_new(&reader->context, &words, &submission, error));
    TRY(lattice__value_expect(step->script, LATTICE__VALUE_TEXT, error));
    TRY(lattice__value_locate(step->script ? step->script : map,
                              read_script(step, submission, error), error));
    for (const char *const *line = lattice_submission_get_warnings(submission); *line; line++)
        lattice__log(reader->log, LATTICE_LOG_WARNING, "%s", *line);

    OWNED(lattice__arena_clear) struct lattice__arena scratch = { 0 };
    lattice_job_spec spec = *lattice_submission_get_spec(submission);
    spec.name = NULL;
    spec.script = step->script ? spec.script : NULL;
    PB(AllocationSpec) *flat;
    TRY(lattice__spec_to_message(&scratch, &spec, &flat, error));
    drop_inherited(flat, reader->submitter);
    flat = lattice__message_copy(reader->arena, flat);
    if (!flat)
        return lattice__fail_nomem(error);
    TRY(lattice__message_merge_maps(reader->arena, step->spec, flat, error));
    lattice__spec_fill(step->spec, flat);
    return LATTICE_OK;
}

static lattice_status settle_task_group(const struct step *step, lattice_error *error)
{
    static const char *const types[] = { "task_group", NULL };
    TRY(lattice__value_to_choice(step->type, types, &(size_t){ 0 }, error));
    const struct lattice__value *needy = step->type ? step->type : step->concurrency;
    if (needy && !step->spec->task_group)
        return lattice__value_fail(needy, error, "Add array: 0-99, or range: {start: 0, end: 99}.",
                                   "the step is not an array");
    return step->concurrency ? lattice__value_to_field(step->reader->arena, step->concurrency,
                                                       step->spec->task_group, error)
                             : LATTICE_OK;
}

lattice_status lattice__step_read(const struct lattice__dag_reader *reader,
                                  const struct lattice__value *map, PB(AllocationSpec) **out,
                                  const struct lattice__value **depends_on, lattice_error *error)
{
    TRY(lattice__value_expect(map, LATTICE__VALUE_MAP, error));
    struct step step = { reader, lattice__message_new(reader->arena, PB_TYPE(allocation_spec)) };
    if (!step.spec)
        return lattice__fail_nomem(error);
    TRY(read_keys(&step, map, error));
    TRY(apply_settings(&step, map, error));
    TRY(settle_task_group(&step, error));
    *out = step.spec;
    *depends_on = step.depends_on;
    return LATTICE_OK;
}
