#include "system/site/slurm_commands.h"

#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "system/os/command.h"
#include "system/os/file.h"

enum {
    MOST_WORDS = 8,
    LONGEST_OUTPUT_BYTES = 256 << 20,
};

static lattice_status run(struct lattice__pass *pass, const char *const *words,
                          struct lattice__program_result *result, lattice_error *error)
{
    const struct lattice__slurm_settings *slurm = &pass->settings->slurm;
    struct lattice__path program = lattice__path_join(slurm->commands, words[0]);
    const char *argv[MOST_WORDS + 1] = { program.text }, *env[2] = { NULL };
    for (size_t i = 1; i < MOST_WORDS && words[i]; i++)
        argv[i] = words[i];
    if (slurm->conf)
        env[0] = lattice__arena_format(pass->arena, "SLURM_CONF=%s", slurm->conf);
    /* A word that could not be made would cut the command short. */
    if (pass->arena->failed)
        return lattice__fail_nomem(error);
    struct lattice__program_run request = { argv, env, pass->settings->timeout_ms, pass->cancel_fd,
                                            LONGEST_OUTPUT_BYTES };
    lattice_status status = lattice__program_run(&request, result, error);
    if (status == LATTICE_ERR_SYSTEM)
        lattice__error_set_hint(error, "Set `commands` to the directory of Slurm's scontrol.");
    if (status == LATTICE_OK && result->output.size == LONGEST_OUTPUT_BYTES)
        return lattice__fail(error, LATTICE_ERR_LIMIT, "", "%s printed too much", words[0]);
    return status;
}

static const char *last_line(struct lattice__buffer *text)
{
    while (text->size && text->data[text->size - 1] == '\n')
        lattice__buffer_truncate(text, text->size - 1);
    const char *newline = strrchr(text->data, '\n');
    return newline ? newline + 1 : text->data;
}

static const char *complaint(struct lattice__program_result *result)
{
    const char *line = last_line(result->errors.size ? &result->errors : &result->output);
    return *line ? line : "it gave no reason";
}

lattice_status lattice__slurm_ask(struct lattice__pass *pass, const char *const *words,
                                  char **output, lattice_error *error)
{
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    TRY(run(pass, words, &result, error));
    if (result.exit_code)
        return lattice__fail(error, LATTICE_ERR_UNAVAILABLE,
                             "See that `scontrol ping` works here, as this user.", "%s failed: %s",
                             words[0], complaint(&result));
    *output = lattice__arena_memdup(pass->arena, result.output.data, result.output.size);
    return *output ? LATTICE_OK : lattice__fail_nomem(error);
}

lattice_status lattice__slurm_tell(struct lattice__pass *pass, const char *const *words,
                                   lattice_error *error)
{
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    TRY(run(pass, words, &result, error));
    if (result.exit_code)
        return lattice__fail(error, LATTICE_ERR_STATE, "", "%s %s was refused: %s", words[0],
                             words[1], complaint(&result));
    return LATTICE_OK;
}

lattice_status lattice__slurm_check_commands(struct lattice__pass *pass, lattice_error *error)
{
    static const char *const filters[] = {
        "SQUEUE_ACCOUNT=",   "SQUEUE_LICENSES=", "SQUEUE_NAMES=",
        "SQUEUE_PARTITION=", "SQUEUE_QOS=",      "SQUEUE_USERS="
    };
    for (char **variable = environ; *variable; variable++) {
        for (size_t i = 0; i < ARRAY_LENGTH(filters); i++) {
            if (lattice__text_starts_with(*variable, filters[i]))
                return lattice__fail(error, LATTICE_ERR_STATE, "Start this program without it.",
                                     "%s would hide jobs from squeue", *variable);
        }
    }
    OWNED(lattice__program_result_clear) struct lattice__program_result result = { 0 };
    TRY(run(pass, (const char *[]){ "scontrol", "--help", NULL }, &result, error));
    if (strstr(result.output.data, "This is Lattice"))
        return lattice__fail(
            error, LATTICE_ERR_STATE, "Set `commands` to the directory of Slurm's scontrol.",
            "%s/scontrol is Lattice's look-alike, and not Slurm's", pass->settings->slurm.commands);
    return LATTICE_OK;
}

/* Such as "MIXED+DRAIN", or in older releases "IDLE*+DRAIN". */
static void read_state(char *text, struct lattice__slurm_node *node)
{
    text[strcspn(text, " ")] = '\0';
    for (char *word; (word = strsep(&text, "+"));) {
        node->is_drained |=
            lattice__text_starts_with(word, "DRAIN") || lattice__text_starts_with(word, "FAIL");
        node->is_down |= lattice__text_starts_with(word, "DOWN");
        node->is_in_use |= lattice__text_starts_with(word, "ALLOCATED") ||
                           lattice__text_starts_with(word, "MIXED") ||
                           lattice__text_starts_with(word, "COMPLETING");
        node->is_rebooting |= lattice__text_starts_with(word, "REBOOT");
    }
}

/* Such as "bad disk [root@2026-01-02T03:04:05]". */
static const char *read_reason(char *text)
{
    char *stamp = strrchr(text, '[');
    if (stamp && stamp > text && stamp[-1] == ' ' && strchr(stamp, '@') &&
        lattice__text_ends_with(stamp, "]"))
        stamp[-1] = '\0';
    return text;
}

static char *after(char *line, const char *start)
{
    return lattice__text_starts_with(line, start) ? line + strlen(start) : NULL;
}

/* Fields are known by their place at a line's start, since a reason or a comment may say anything.
 * Those come last, so only a record's first state and reason count. */
lattice_status lattice__slurm_parse_nodes(struct lattice__arena *arena, char *text,
                                          struct lattice__map *nodes, lattice_error *error)
{
    struct lattice__slurm_node *node = NULL;
    bool is_between = true, has_state = false;
    for (char *line, *value; (line = strsep(&text, "\n"));) {
        if (is_between && (value = after(line, "NodeName="))) {
            if (!(node = lattice__arena_calloc(arena, 1, sizeof(*node))))
                return lattice__fail_nomem(error);
            value[strcspn(value, " ")] = '\0';
            *node = (struct lattice__slurm_node){ .name = value, .reason = "" };
            has_state = false;
        } else if (node && !has_state && (value = after(line, "   State="))) {
            read_state(value, node);
            has_state = true;
            if (!lattice__map_put_name(nodes, node->name, node))
                return lattice__fail_nomem(error);
        } else if (node && !*node->reason && (value = after(line, "   Reason="))) {
            node->reason = read_reason(value);
        }
        is_between = !*line;
    }
    if (!has_state)
        return lattice__fail(error, LATTICE_ERR_CORRUPT, "Try `scontrol show node` by hand.",
                             "scontrol showed no node's state");
    return LATTICE_OK;
}
