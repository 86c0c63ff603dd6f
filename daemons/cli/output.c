#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <yaml.h>

#include "cli.h"

size_t control_size(const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    if (bytes[0] < 0x20 || bytes[0] == 0x7f)
        return 1;
    return size > 1 && bytes[0] == 0xc2 && bytes[1] >= 0x80 && bytes[1] < 0xa0 ? 2 : 0;
}

void print_text(FILE *stream, const char *text)
{
    for (const char *end = text + strlen(text); text < end;) {
        size_t size = control_size(text, (size_t)(end - text));
        fputc(size ? '?' : *text, stream);
        text += size ? size : 1;
    }
}

void print_lines(const char *text)
{
    for (size_t size; *text; text += size + (text[size] == '\n')) {
        size = strcspn(text, "\n");
        char *line = checked(strndup(text, size));
        print_text(stdout, line);
        putchar('\n');
        free(line);
    }
}

static PRINTF_LIKE(3, 0) void print_line(FILE *stream, const char *label, const char *format,
                                         va_list arguments)
{
    char line[2048];
    vsnprintf(line, sizeof(line), format, arguments);
    fputs(label, stream);
    print_text(stream, line);
    fputc('\n', stream);
}

void die(const lattice_error *error)
{
    exit(print_error(error));
}

void die_saying(const char *hint, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "Error: ", format, arguments);
    va_end(arguments);
    if (*hint)
        fprintf(stderr, "Hint: %s\n", hint);
    exit(EXIT_FAILURE);
}

void die_of_usage(const struct cli *cli, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "Error: ", format, arguments);
    va_end(arguments);
    fprintf(stderr, "Hint: See `lattice %s --help`.\n", cli->command->name);
    exit(EXIT_USAGE);
}

void *checked(void *made)
{
    if (!made)
        die_saying("", "an argument is not UTF-8, or memory ran out");
    return made;
}

void say(const struct cli *cli, const char *format, ...)
{
    if (option(cli, "quiet") || wants_document(cli))
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(stdout, "", format, arguments);
    va_end(arguments);
}

void log_to_stderr(lattice_log_level level, const char *message, void *cli)
{
    if (level == LATTICE_LOG_INFO)
        say(cli, "%s", message);
    else if (level > LATTICE_LOG_INFO || option(cli, "verbose"))
        fprintf(stderr, "%s: %s\n", level == LATTICE_LOG_DEBUG ? "Debug" : "Warning", message);
}

void ask_first(const struct cli *cli, const char *warning, const char *refusal)
{
    if (option(cli, "yes") || !isatty(STDIN_FILENO) || !isatty(STDERR_FILENO))
        return;
    fprintf(stderr, "%s Go on? [y/N] ", warning);
    char answer[8];
    if (!fgets(answer, sizeof(answer), stdin) || !strchr("yY", answer[0]))
        die_saying("", "%s", refusal);
}

bool format_is(const struct cli *cli, const char *format)
{
    const char *chosen = option(cli, "output");
    if (!chosen && cli->client)
        chosen = lattice_client_get_setting(cli->client, "output_format");
    return chosen && strcmp(chosen, format) == 0;
}

bool wants_document(const struct cli *cli)
{
    return format_is(cli, "json") || format_is(cli, "yaml");
}

static int add_yaml_scalar(yaml_document_t *document, const char *text, bool is_quoted)
{
    return yaml_document_add_scalar(document, NULL, (yaml_char_t *)text, -1,
                                    is_quoted ? YAML_DOUBLE_QUOTED_SCALAR_STYLE
                                              : YAML_PLAIN_SCALAR_STYLE);
}

/* Unquoted, YAML would take some words for numbers or for true and false. */
static bool needs_quotes(const char *text)
{
    static const char words[] = " y n yes no true false on off null ";
    char padded[16];
    snprintf(padded, sizeof(padded), " %s ", text);
    bool is_wordlike =
        (*text >= 'a' && *text <= 'z') || (*text >= 'A' && *text <= 'Z') || *text == '/';
    return !is_wordlike || strcasestr(words, padded);
}

/* Returns the node's number, or 0. */
static int add_yaml(yaml_document_t *document, json_t *value)
{
    if (json_is_string(value))
        return add_yaml_scalar(document, json_string_value(value),
                               needs_quotes(json_string_value(value)));
    int node = 0;
    const char *key;
    json_t *item;
    if (json_is_object(value)) {
        node = yaml_document_add_mapping(document, NULL, YAML_BLOCK_MAPPING_STYLE);
        json_object_foreach (value, key, item) {
            int name = add_yaml_scalar(document, key, needs_quotes(key)),
                child = add_yaml(document, item);
            if (!node || !name || !child ||
                !yaml_document_append_mapping_pair(document, node, name, child))
                return 0;
        }
    } else if (json_is_array(value)) {
        node = yaml_document_add_sequence(document, NULL, YAML_BLOCK_SEQUENCE_STYLE);
        for (size_t i = 0; node && i < json_array_size(value); i++) {
            int child = add_yaml(document, json_array_get(value, i));
            if (!child || !yaml_document_append_sequence_item(document, node, child))
                return 0;
        }
    } else if (json_is_real(value)) {
        /* To YAML 1.1, 1e-05 without a point is text. */
        char literal[32];
        snprintf(literal, sizeof(literal), "%.15g", json_real_value(value));
        if (strchr(literal, 'e'))
            snprintf(literal, sizeof(literal), "%.14e", json_real_value(value));
        node = add_yaml_scalar(document, literal, false);
    } else {
        char literal[32] = "";
        json_dumpb(value, literal, sizeof(literal) - 1, JSON_ENCODE_ANY);
        node = add_yaml_scalar(document, literal, false);
    }
    return node;
}

static void print_yaml(json_t *value)
{
    yaml_emitter_t emitter;
    yaml_document_t document;
    if (!yaml_emitter_initialize(&emitter) ||
        !yaml_document_initialize(&document, NULL, NULL, NULL, 1, 1) || !add_yaml(&document, value))
        checked(NULL);
    yaml_emitter_set_output_file(&emitter, stdout);
    yaml_emitter_set_unicode(&emitter, 1);
    yaml_emitter_set_width(&emitter, -1);
    if (!yaml_emitter_dump(&emitter, &document))
        die_saying("", "cannot write the output: %s",
                   emitter.problem ? emitter.problem : "out of memory");
    yaml_emitter_delete(&emitter);
}

static void print_json(const json_t *value)
{
    /* Some characters beyond ASCII would steer a terminal. */
    json_dumpf(value, stdout,
               JSON_INDENT(2) | JSON_REAL_PRECISION(15) |
                   (isatty(STDOUT_FILENO) ? JSON_ENSURE_ASCII : 0));
}

bool print_document(const struct cli *cli, json_t *document)
{
    if (format_is(cli, "yaml")) {
        print_yaml(document);
    } else if (format_is(cli, "json")) {
        print_json(document);
        putchar('\n');
    }
    return wants_document(cli);
}

void print_item(const struct cli *cli, json_t *item, size_t index)
{
    if (format_is(cli, "json")) {
        fputs(index ? ", " : "[", stdout);
        print_json(item);
        return;
    }
    /* In YAML, lists that follow one another are one list. */
    json_t *list = checked(json_pack("[O]", item));
    print_yaml(list);
    json_decref(list);
}

void print_end_of_items(const struct cli *cli, size_t count)
{
    if (count == 0 || format_is(cli, "json"))
        puts(count ? "]" : "[]");
}
