#include <stdarg.h>
#include <string.h>

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"
#include "core/cel/tree.h"

/* Columns count characters. The line is named only in a condition that has several. */
static void locate(const char *text, size_t at, lattice_error *error)
{
    size_t line = 1, column = 1;
    for (size_t i = 0; i < at; i++) {
        line += text[i] == '\n';
        column = text[i] == '\n' ? 1 : column + ((text[i] & 0xc0) != 0x80);
    }
    const char *newline = strchr(text, '\n');
    if (line > 1 || (newline && newline[1]))
        lattice__error_locate(error, "line %zu, column %zu", line, column);
    else
        lattice__error_locate(error, "column %zu", column);
}

bool lattice__cel_refuse(struct compiler *compiler, size_t at, const char *hint, const char *format,
                         ...)
{
    if (compiler->is_refused)
        return false;
    compiler->is_refused = true;
    char message[sizeof(compiler->error->message)];
    va_list arguments;
    va_start(arguments, format);
    lattice__text_vformat(message, sizeof(message), format, arguments);
    va_end(arguments);
    lattice__describe(compiler->error, LATTICE_ERR_INVALID, hint, "%s", message);
    locate(compiler->text, at, compiler->error);
    return false;
}

static bool check_text(struct compiler *compiler)
{
    size_t size = strlen(compiler->text);
    if (size > LONGEST_CONDITION_BYTES)
        return lattice__cel_refuse(
            compiler, LONGEST_CONDITION_BYTES, "Split it into several rules.",
            "the condition is longer than %d bytes", LONGEST_CONDITION_BYTES);
    for (size_t at = 0, step; at < size; at += step) {
        step = lattice__utf8_character_size(compiler->text + at, size - at);
        if (!step)
            return lattice__cel_refuse(compiler, at, "Save the file as UTF-8.",
                                       "this is not UTF-8");
    }
    return true;
}

static bool check_result(struct compiler *compiler, const struct expression *root)
{
    return root->type->kind == KIND_BOOL ||
           lattice__cel_refuse(compiler, root->at,
                               "Compare it with something, as in event.checkName == 'DiskSpace'.",
                               "the result is %s, not bool",
                               lattice__cel_type_name(compiler, root->type));
}

static lattice_status compile(const char *text, bool must_be_bool, struct lattice__cel **out,
                              lattice_error *error)
{
    OWNED(lattice__cel_free) struct lattice__cel *made = lattice__calloc(1, sizeof(*made));
    if (!made)
        return lattice__fail_nomem(error);
    struct compiler compiler = { text ? text : "", &made->arena, error };
    struct expression *root = check_text(&compiler) ? lattice__cel_parse(&compiler) : NULL;
    if (root && lattice__cel_check(&compiler, root) &&
        (!must_be_bool || check_result(&compiler, root))) {
        made->root = root;
        made->text = lattice__arena_strdup(&made->arena, compiler.text);
    }
    if (made->arena.failed)
        return lattice__fail_nomem(error);
    if (!made->root)
        return LATTICE_ERR_INVALID;
    *out = MOVE(made);
    return LATTICE_OK;
}

lattice_status lattice__cel_compile(const char *text, struct lattice__cel **out,
                                    lattice_error *error)
{
    return compile(text, true, out, error);
}

lattice_status lattice__cel_compile_any(const char *text, struct lattice__cel **out,
                                        lattice_error *error)
{
    return compile(text, false, out, error);
}

void lattice__cel_free(struct lattice__cel *condition)
{
    if (condition)
        lattice__arena_clear(&condition->arena);
    lattice_free(condition);
}

static lattice_status judge(const struct lattice__cel *condition, const struct run *run,
                            struct value result, lattice_error *error)
{
    if (run->arena.failed)
        return lattice__fail_nomem(error);
    if (is_spent(run))
        return lattice__fail(error, LATTICE_ERR_LIMIT, "Use fewer loops inside one another.",
                             "the condition needs more than %d steps or %d MiB", MOST_STEPS,
                             MOST_RUN_BYTES >> 20);
    if (result.kind != KIND_NONE)
        return LATTICE_OK;
    lattice__describe(error, LATTICE_ERR_INVALID,
                      "Guard it, as in has(event.metadata.key) && ... or size(list) > 0 && ...",
                      "%s", result.text);
    locate(condition->text, result.size, error);
    return LATTICE_ERR_INVALID;
}

lattice_status lattice__cel_test(const struct lattice__cel *condition,
                                 const lattice_health_event *event,
                                 const struct lattice__cel_node *node, bool *holds,
                                 lattice_error *error)
{
    const struct lattice__cel_node unknown = { .name = event->node };
    struct run run = { .slots = {
                           [SLOT_EVENT] = { .kind = KIND_RECORD, .record = event },
                           [SLOT_NODE] = { .kind = KIND_RECORD, .record = node ? node : &unknown },
                       } };
    struct value result = lattice__cel_evaluate(&run, condition->root);
    lattice_status status = judge(condition, &run, result, error);
    lattice__arena_clear(&run.arena);
    *holds = status == LATTICE_OK && result.number;
    return status;
}
