/* Finds options in words and in the environment, and applies them to a draft. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/text.h"
#include "core/slurm/option.h"

enum {
    NAME_BYTES = 64
};

static bool is_header(const struct lattice__place *place)
{
    return place->source <= LATTICE__FROM_LATTICE_LINE;
}

static bool is_out_of_place(const struct lattice__option *option,
                            const struct lattice__place *place)
{
    return option->traits & LATTICE__NOT_IN_HEADER && is_header(place);
}

bool lattice__option_is_known(const struct lattice__option *option,
                              const struct lattice__words *words)
{
    uint64_t barred =
        words->dialect == LATTICE_DIALECT_LATTICE ? LATTICE__SBATCH_ONLY : LATTICE__LATTICE_ONLY;
    if (words->dialect == LATTICE_DIALECT_SALLOC)
        barred |= LATTICE__NEEDS_SCRIPT;
    if (words->dialect == LATTICE_DIALECT_LATTICE && !is_header(&words->place))
        barred |= LATTICE__NOT_AFTER_SUBMIT;
    return !(option->traits & barred);
}

bool lattice__option_needs_value(const struct lattice__option *option)
{
    return option->value_name && option->value_name[0] != '[';
}

const struct lattice__option *lattice__option_named(const struct lattice__words *words,
                                                    const char *name)
{
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (lattice__option_is_known(option, words) && strcmp(option->name, name) == 0)
            return option;
    }
    return NULL;
}

const struct lattice__option *lattice__option_lettered(const struct lattice__words *words,
                                                       char letter)
{
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (option->letter == letter && lattice__option_is_known(option, words))
            return option;
    }
    return NULL;
}

static lattice_status find_abbreviated(const struct lattice__words *words, const char *name,
                                       const struct lattice__option **found, lattice_error *error)
{
    char candidates[sizeof(error->hint)] = "";
    size_t count = 0;
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (!lattice__option_is_known(option, words) ||
            option->traits & LATTICE__NEVER_ABBREVIATED ||
            !lattice__text_starts_with(option->name, name) ||
            lattice__option_named(words, option->name) != option)
            continue;
        size_t used = strlen(candidates);
        lattice__text_format(candidates + used, sizeof(candidates) - used, "%s --%s",
                             count++ ? "," : "It could be", option->name);
        *found = option;
    }
    if (count > 1)
        return lattice__fail(error, LATTICE_ERR_INVALID, candidates, "option --%s is ambiguous",
                             name);
    return LATTICE_OK;
}

static lattice_status apply(struct lattice__draft *draft, const struct lattice__given *given,
                            lattice_error *error)
{
    const struct lattice__option *option = given->option;
    if (is_out_of_place(option, &given->place)) {
        lattice__warn_once(draft, given, "has no effect", "it belongs on the command line");
        return LATTICE_OK;
    }

    bool is_cleared = given->value && !*given->value;
    lattice__warn_once(draft, given, "has no effect", is_cleared ? NULL : option->instead);
    lattice_status status = option->take ? option->take(draft, given, error) : LATTICE_OK;
    if (status != LATTICE_OK)
        lattice__error_locate(error, "--%s", option->name);
    return status;
}

/* In Slurm an optional value needs "=". Here the next word will do if it can only be that value. */
static bool is_next_its_value(const struct lattice__option *option,
                              const struct lattice__words *words)
{
    if (words->dialect != LATTICE_DIALECT_LATTICE || !option->value_name ||
        words->next == words->end)
        return false;
    const char *word = words->next->text;
    if (option->take == lattice__take_nice)
        return lattice__text_to_number(word + (*word == '-'), &(uint64_t){ 0 });
    return option->take == lattice__take_requeue &&
           (strcmp(word, "never") == 0 || strcmp(word, "on_node_failure") == 0 ||
            strcmp(word, "always") == 0);
}

/* `value` is what the option's own word held after its name, or NULL. */
static lattice_status apply_with_value(struct lattice__draft *draft, struct lattice__words *words,
                                       const struct lattice__option *option, const char *value,
                                       lattice_error *error)
{
    if (value && !option->value_name)
        return lattice__fail(error, LATTICE_ERR_INVALID, "Leave out the = and what follows it.",
                             "--%s takes no value, but is given \"%.80s\"", option->name, value);
    if (!value && (lattice__option_needs_value(option) || is_next_its_value(option, words))) {
        if (words->next == words->end || (!*words->next->text && is_header(&words->place))) {
            lattice__describe(error, LATTICE_ERR_INVALID, "", "--%s needs a value", option->name);
            lattice__error_set_hint(error, "Write --%s=%s.", option->name, option->value_name);
            return LATTICE_ERR_INVALID;
        }
        if (words->next->line != words->place.line)
            lattice__warn(draft, &words->place, "--%s takes its value \"%.80s\" from line %zu",
                          option->name, words->next->text, words->next->line);
        value = words->next++->text;
    }
    return apply(draft, &(struct lattice__given){ option, value, words->place, words->dialect },
                 error);
}

/* A #LATTICE line may leave out the dashes, as in nodes=64. */
static bool is_bare_setting(const struct lattice__words *words, const char *word)
{
    return words->place.source == LATTICE__FROM_LATTICE_LINE && islower((unsigned char)*word) &&
           strchr(word, '=');
}

/* Copies what comes before any "=". A name that is cut short is longer than every option's. */
static void copy_name(const struct lattice__words *words, const char *text, char name[NAME_BYTES])
{
    bool allows_underscores = words->dialect == LATTICE_DIALECT_LATTICE;
    size_t size = 0;
    for (; size + 1 < NAME_BYTES && text[size] && text[size] != '='; size++)
        name[size] = (char)(allows_underscores && text[size] == '_' ? '-' : text[size]);
    name[size] = '\0';
}

static void suggest(const struct lattice__words *words, const char *word, char *hint, size_t size)
{
    char name[NAME_BYTES];
    copy_name(words, word + strspn(word, "-"), name);
    struct lattice__words as_lattice = { .place = words->place };
    if (!lattice__option_named(words, name) && lattice__option_named(&as_lattice, name)) {
        lattice__text_format(hint, size, "It belongs in a #LATTICE line or after lattice submit.");
        return;
    }
    /* Older releases of Slurm had that name. */
    struct lattice__spelling spelling = { strcmp(name, "workdir") == 0 ? "chdir" : name };
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        if (lattice__option_is_known(option, words) && !is_out_of_place(option, &words->place))
            lattice__spelling_offer(&spelling, option->name);
    }
    if (spelling.nearest)
        lattice__text_format(hint, size, "Did you mean --%s?", spelling.nearest);
}

/* Sites add options to Slurm with plugins, and a script that names one should still run. */
static lattice_status meet_unknown(struct lattice__draft *draft, struct lattice__words *words,
                                   const char *word, lattice_error *error)
{
    char hint[80] = "";
    int size = (int)LESSER(strcspn(word, "="), 80);
    if (!lattice__warnings_are_full(draft) || !is_header(&words->place))
        suggest(words, word, hint, sizeof(hint));
    if (!is_header(&words->place))
        return lattice__fail(error, LATTICE_ERR_INVALID, *hint ? hint : "--help lists the options.",
                             "unknown option %.*s", size, word);

    lattice__warn(draft, &words->place, "unknown option %.*s is ignored%s%s", size, word,
                  *hint ? ". " : "", hint);
    bool has_value_next = !strchr(word, '=') && words->next < words->end &&
                          words->next->line == words->place.line && words->next->text[0] != '-' &&
                          !is_bare_setting(words, words->next->text);
    words->next += has_value_next;
    return LATTICE_OK;
}

static lattice_status apply_long(struct lattice__draft *draft, struct lattice__words *words,
                                 const char *word, lattice_error *error)
{
    char name[NAME_BYTES];
    copy_name(words, word + (word[0] == '-' ? 2 : 0), name);
    const struct lattice__option *option = lattice__option_named(words, name);
    if (!option && *name)
        TRY(find_abbreviated(words, name, &option, error));
    if (!option)
        return meet_unknown(draft, words, word, error);
    const char *equals = strchr(word, '=');
    return apply_with_value(draft, words, option, equals ? equals + 1 : NULL, error);
}

static lattice_status apply_letters(struct lattice__draft *draft, struct lattice__words *words,
                                    const char *word, lattice_error *error)
{
    for (const char *letter = word + 1; *letter; letter++) {
        const struct lattice__option *option = lattice__option_lettered(words, *letter);
        if (!option)
            return meet_unknown(draft, words, word, error);
        if (option->value_name)
            return apply_with_value(draft, words, option, letter[1] ? letter + 1 : NULL, error);
        TRY(apply_with_value(draft, words, option, NULL, error));
    }
    return LATTICE_OK;
}

lattice_status lattice__apply_words(struct lattice__draft *draft, struct lattice__words *words,
                                    lattice_error *error)
{
    while (words->next < words->end) {
        const char *word = words->next->text;
        bool is_bare = is_bare_setting(words, word);
        if (!is_bare && (word[0] != '-' || !word[1] || strcmp(word, "--") == 0))
            break;
        words->place.line = words->next++->line;
        lattice_status status =
            (is_bare || word[1] == '-' ? apply_long : apply_letters)(draft, words, word, error);
        if (status != LATTICE_OK) {
            lattice__place_error(&words->place, error);
            return status;
        }
    }
    return LATTICE_OK;
}

static const char *find_variable(const char *const *environment, const char *name)
{
    size_t size = strlen(name);
    for (; *environment; environment++) {
        if (strncmp(*environment, name, size) == 0 && (*environment)[size] == '=')
            return *environment + size + 1;
    }
    return NULL;
}

static bool turns_switch_on(const char *value)
{
    uint64_t number;
    return !*value || strcasecmp(value, "yes") == 0 ||
           (lattice__text_to_number(value, &number) && number != 0);
}

lattice_status lattice__apply_variables(struct lattice__draft *draft, lattice_error *error)
{
    for (const struct lattice__option *option = lattice__option_table; option->name; option++) {
        const char *value =
            option->variable ? find_variable(draft->context->environment, option->variable) : NULL;
        if (!value || (option->value_name ? !*value : !turns_switch_on(value)))
            continue;
        struct lattice__given given = {
            .option = option,
            .value = option->value_name ? value : NULL,
            .place = { LATTICE__FROM_ENVIRONMENT, option->variable },
            .dialect = LATTICE_DIALECT_SBATCH,
        };
        lattice_status status = apply(draft, &given, error);
        if (status != LATTICE_OK) {
            lattice__place_error(&given.place, error);
            return status;
        }
    }
    return LATTICE_OK;
}
