#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "srun.h"

static bool is_among(const struct cli_option *options, const char *name)
{
    while (options->name && strcmp(options->name, name) != 0)
        options++;
    return options->name != NULL;
}

static bool turns_switch_on(const char *value)
{
    return !*value || strcasecmp(value, "yes") == 0 || strtol(value, NULL, 10) != 0;
}

lattice_submission *read_with_variables(struct cli *cli, int count, char **words,
                                        const struct cli_option *own,
                                        const struct option_variable *const *lists,
                                        const char *usage)
{
    json_t *defaults = checked(json_array());
    for (; *lists; lists++) {
        for (const struct option_variable *each = *lists; each->variable; each++) {
            const char *value = getenv(each->variable);
            if (!value || !(each->is_switch ? turns_switch_on(value) : *value))
                continue;
            if (is_among(own, each->option))
                add_option(cli, each->option, each->is_switch ? "" : value);
            else
                add_word(defaults, each->option, each->is_switch ? NULL : value);
        }
    }
    const char **list = join_words(defaults, (char *[]){ NULL });
    lattice_submission *submission = read_allocation(cli, count, words, own, list, usage);
    free(list);
    json_decref(defaults);
    return submission;
}

uint32_t read_count(const char *name, const char *text)
{
    unsigned long long count = strtoull(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || count > INT32_MAX)
        fail("Invalid numeric value \"%s\" for %s.", text, name);
    return (uint32_t)count;
}

uint64_t read_patience_ms(const struct cli *cli)
{
    const char *text = option(cli, "immediate");
    if (!text)
        return 0;
    return (*text ? read_count("--immediate", text) : 1) * UINT64_C(1000);
}

void complain_of_stage(const struct launch *launch, enum stage stage, const lattice_error *error)
{
    bool is_unknown = stage == STARTING_STEP && error->status == LATTICE_ERR_NOT_FOUND;
    char context[80];
    snprintf(context, sizeof(context), "%s job %" PRIu64,
             is_unknown               ? "Unable to confirm allocation for"
             : stage == STARTING_STEP ? "Unable to create step for"
             : stage == RUNNING_STEP  ? "Giving up the step of"
                                      : "Unable to clean up",
             launch->job_id);
    complain_of(stage == GETTING_JOB ? "Unable to allocate resources" : context, error);
}

int exit_code_of_error(const struct launch *launch, int exit_code)
{
    const char *text =
        getenv(launch->has_lost_patience ? "SLURM_EXIT_IMMEDIATE" : "SLURM_EXIT_ERROR");
    long chosen = text ? strtol(text, NULL, 10) : 0;
    return exit_code == EXIT_FAILURE && chosen > 0 && chosen <= UINT8_MAX ? (int)chosen : exit_code;
}
