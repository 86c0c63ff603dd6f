/* Gives each expression its type, and turns macros and names into what they stand for. */
#include <string.h>

#include "base/text.h"
#include "core/cel/regex.h"
#include "core/cel/tree.h"

enum {
    LARGEST_ENUM_NUMBER = 99
};

struct checker {
    struct compiler *compiler;
    struct {
        const char *name;
        const struct type *type;
    } variables[SLOT_COUNT];
    size_t variable_count;
};

static const struct {
    const char *name;
    enum form form;
} loops[] = {
    { ".all", FORM_ALL },       { ".exists", FORM_EXISTS }, { ".exists_one", FORM_EXISTS_ONE },
    { ".filter", FORM_FILTER }, { ".map", FORM_TRANSFORM },
};

#define REFUSE(expression, ...) \
    lattice__cel_refuse(checker->compiler, (expression)->at, __VA_ARGS__)
#define TYPE_NAME(expression) lattice__cel_type_name(checker->compiler, (expression)->type)

static bool check(struct checker *checker, struct expression *expression);

static bool is_named(const struct expression *expression, const char *name)
{
    return strcmp(expression->name, name) == 0;
}

/* As a user writes it: a method without its dot. */
static const char *plain_name(const char *name)
{
    return name + (*name == '.');
}

static const char *suggest(struct checker *checker, const struct lattice__spelling *spelling,
                           const char *otherwise)
{
    const char *hint =
        spelling->nearest
            ? lattice__arena_format(checker->compiler->arena, "Did you mean %s?", spelling->nearest)
            : otherwise;
    return hint ? hint : "";
}

static bool check_parts(struct checker *checker, struct expression *whole)
{
    for (size_t i = 0; i < whole->count; i++) {
        if (!check(checker, whole->parts[i]))
            return false;
    }
    return true;
}

static bool expect_bool(struct checker *checker, const struct expression *part,
                        const struct expression *whole)
{
    return part->type->kind == KIND_BOOL || part->type->kind == KIND_NONE ||
           REFUSE(part, "Compare it with something, as in size(x) > 0 or x != ''.",
                  "%s needs bool here, not %s", plain_name(whole->name), TYPE_NAME(part));
}

static bool check_variable(struct checker *checker, struct expression *variable)
{
    struct lattice__spelling spelling = { variable->name };
    for (size_t slot = checker->variable_count; slot-- > 0;) {
        if (is_named(variable, checker->variables[slot].name)) {
            variable->slot = slot;
            variable->type = checker->variables[slot].type;
            return true;
        }
        lattice__spelling_offer(&spelling, checker->variables[slot].name);
    }
    lattice__spelling_offer(&spelling, "true");
    lattice__spelling_offer(&spelling, "false");
    return REFUSE(
        variable,
        suggest(checker, &spelling, "Start with event. or node., and put text in quotes."),
        "there is no variable %.60s", variable->name);
}

static bool refuse_arguments(struct checker *checker, const struct expression *call)
{
    const char *hint = "Convert with int(), double() or string(). Codes and metadata are strings.";
    const char *types = call->count ? "" : "nothing";
    for (size_t i = 0; types && i < LESSER(call->count, 4); i++) {
        types = lattice__arena_format(checker->compiler->arena, "%s%s%s", types, i ? " and " : "",
                                      TYPE_NAME(call->parts[i]));
        if (call->parts[i]->type->name_of)
            hint = "Compare it with a number, or with a name in quotes, by ==, != or in.";
        else if (call->parts[i]->type->kind == KIND_LIST)
            hint = "Look into a list with 'x' in list, or with list.exists(item, condition).";
        else if (call->parts[i]->type->kind == KIND_RECORD)
            hint = "Use one of its fields.";
        else if (call->parts[i]->type->kind == KIND_NULL)
            hint = "Ask for a key with has(map.key) or 'key' in map. Text that is not set is ''.";
    }
    return types && REFUSE(call, hint, "%s does not take %s", plain_name(call->name), types);
}

static bool refuse_function(struct checker *checker, const struct expression *call)
{
    const char *name = plain_name(call->name);
    struct lattice__spelling spelling = { name };
    for (const struct function *function = lattice__cel_functions; function->name; function++) {
        if (strlen(function->name) > 2)
            lattice__spelling_offer(&spelling, plain_name(function->name));
    }
    for (size_t i = 0; i < ARRAY_LENGTH(loops); i++)
        lattice__spelling_offer(&spelling, plain_name(loops[i].name));
    lattice__spelling_offer(&spelling, "has");
    if (spelling.nearest && strcmp(spelling.nearest, name) == 0)
        return REFUSE(call,
                      name == call->name ? "Write x.f(y), not f(x, y)." : "Write f(x), not x.f().",
                      "%s is not called in this way", name);
    return REFUSE(call,
                  suggest(checker, &spelling,
                          "It has size, has, contains, startsWith, endsWith, matches, split, "
                          "lowerAscii, upperAscii, int, double, string, all, exists, exists_one, "
                          "filter and map."),
                  "the subset has no function %.60s", name);
}

static bool check_regex(struct checker *checker, struct expression *call)
{
    const struct expression *pattern = call->parts[1];
    if (pattern->form != FORM_CONSTANT)
        return REFUSE(pattern, "Write it in quotes, so that it can be checked now.",
                      "a pattern that is computed is outside the subset");
    const char *fault = NULL;
    call->regex = lattice__regex_compile(checker->compiler->arena, pattern->constant.text,
                                         pattern->constant.size, &fault);
    return call->regex ||
           REFUSE(pattern, "Put a backslash before a sign that stands for itself, as in r'\\('.",
                  "the pattern has %s", fault ? fault : "no room");
}

/* For a call whose parts are checked. */
static bool choose_function(struct checker *checker, struct expression *call)
{
    bool is_known = false;
    for (const struct function *function = lattice__cel_functions; function->name; function++) {
        if (!is_named(call, function->name))
            continue;
        is_known = true;
        call->function = function;
        call->type = lattice__cel_result_of(checker->compiler, function, call);
        if (call->type)
            return strcmp(plain_name(call->name), "matches") != 0 || check_regex(checker, call);
    }
    return is_known ? refuse_arguments(checker, call) : refuse_function(checker, call);
}

/* Makes m.key into m['key'], or for has() into 'key' in m. */
static bool select_key(struct checker *checker, struct expression *select, bool is_asking)
{
    struct expression *key = lattice__arena_calloc(checker->compiler->arena, 1, sizeof(*key));
    if (!key)
        return false;
    *key = (struct expression){ .form = FORM_CONSTANT,
                                .type = SIMPLE_TYPE(KIND_STRING),
                                .constant = make_string(select->name, strlen(select->name)) };
    struct expression *map = select->parts[0];
    select->form = FORM_CALL;
    select->name = is_asking ? "in" : "[]";
    select->count = 2; /* The parser leaves room for two. */
    select->parts[is_asking] = map;
    select->parts[!is_asking] = key;
    return choose_function(checker, select);
}

static bool check_select(struct checker *checker, struct expression *select, bool is_asking)
{
    struct expression *owner = select->parts[0];
    if (!check(checker, owner))
        return false;
    if (owner->type->kind == KIND_MAP)
        return select_key(checker, select, is_asking);
    if (owner->type->kind != KIND_RECORD)
        return REFUSE(select,
                      owner->type->kind == KIND_LIST
                          ? "Look at its items, as in list.exists(item, item.field == 'x')."
                          : "A function needs brackets, as in size().",
                      "%s has no field %.60s", TYPE_NAME(owner), select->name);

    struct lattice__spelling spelling = { select->name };
    for (const struct field *field = owner->type->fields; field->name; field++) {
        if (is_named(select, field->name)) {
            select->field = field;
            select->type = field->type;
            return true;
        }
        lattice__spelling_offer(&spelling, field->name);
    }
    char known[sizeof(checker->compiler->error->hint)] = "It has";
    for (const struct field *field = owner->type->fields; field->name; field++) {
        size_t size = strlen(known);
        if (size + strlen(field->name) + sizeof(" , ...") > sizeof(known)) {
            lattice__text_format(known + size, sizeof(known) - size, " ...");
            break;
        }
        lattice__text_format(known + size, sizeof(known) - size, " %s%s", field->name,
                             field[1].name ? "," : ".");
    }
    return REFUSE(select, suggest(checker, &spelling, known), "%s has no field %.60s",
                  TYPE_NAME(owner), select->name);
}

static bool check_has(struct checker *checker, struct expression *call)
{
    if (call->count != 1 || call->parts[0]->form != FORM_SELECT)
        return REFUSE(call, "Write has(event.metadata.key), or 'key' in event.metadata.",
                      "has takes one field");
    if (!check_select(checker, call->parts[0], true))
        return false;
    /* For a map, the part has become the bool that is wanted, and a bool is set if it is true. */
    call->form = FORM_IS_SET;
    call->type = SIMPLE_TYPE(KIND_BOOL);
    return true;
}

static bool check_loop(struct checker *checker, struct expression *loop)
{
    if (loop->count != 3 || loop->parts[1]->form != FORM_VARIABLE)
        return REFUSE(loop, "For example: event.errorCode.exists(code, code == '48').",
                      "%s takes a name and an expression", plain_name(loop->name));
    struct expression *range = loop->parts[0], *body = loop->parts[2];
    if (!check(checker, range))
        return false;
    if (!range->type->item)
        return REFUSE(loop, "Call it on a list or a map.", "%s has no items", TYPE_NAME(range));
    if (checker->variable_count == SLOT_COUNT)
        return REFUSE(loop, "Use in, for the innermost.", "more than %d loops are nested",
                      DEEPEST_LOOPS);

    const struct type *item = range->type->key ? range->type->key : range->type->item;
    loop->slot = checker->variable_count++;
    checker->variables[loop->slot].name = loop->parts[1]->name;
    checker->variables[loop->slot].type = item;
    if (!check(checker, body) ||
        (loop->form != FORM_TRANSFORM && !expect_bool(checker, body, loop)))
        return false;
    checker->variable_count--;
    loop->type = SIMPLE_TYPE(KIND_BOOL);
    if (loop->form == FORM_FILTER || loop->form == FORM_TRANSFORM)
        loop->type = lattice__cel_collection_of(checker->compiler, NULL,
                                                loop->form == FORM_FILTER ? item : body->type);
    return loop->type != NULL;
}

static bool name_to_number(struct checker *checker, const struct type *type,
                           const struct expression *where, struct value *constant)
{
    struct lattice__spelling spelling = { constant->text };
    for (uint32_t number = 0; number <= LARGEST_ENUM_NUMBER; number++) {
        const char *name = type->name_of(number);
        if (name && strlen(name) == constant->size && strcmp(name, constant->text) == 0) {
            *constant = make_int(number);
            return true;
        }
        if (name)
            lattice__spelling_offer(&spelling, name);
    }
    return REFUSE(where, suggest(checker, &spelling, "Give a name in capitals, or its number."),
                  "there is no %s \"%.60s\"", type->name, constant->text);
}

/* NVSentinel shows an enum as a number in some rules and as a name in others, so both work. */
static bool names_to_numbers(struct checker *checker, const struct type *type,
                             struct expression *other)
{
    if (!type->name_of || other->form != FORM_CONSTANT)
        return true;
    if (other->type->kind == KIND_STRING) {
        other->type = type;
        return name_to_number(checker, type, other, &other->constant);
    }
    if (other->type->kind != KIND_LIST || other->type->item->kind != KIND_STRING)
        return true;
    for (size_t i = 0; i < other->count; i++) {
        if (!name_to_number(checker, type, other->parts[i],
                            (struct value *)&other->constant.items[i]))
            return false;
    }
    other->type = lattice__cel_collection_of(checker->compiler, NULL, type);
    return other->type != NULL;
}

/* NVSentinel's rules see an empty list, map or message as null. */
static bool is_test_for_null(const struct expression *field, const struct expression *other)
{
    return field->form == FORM_SELECT && field->type->kind >= KIND_LIST &&
           other->form == FORM_CONSTANT && other->type->kind == KIND_NULL;
}

static bool check_call(struct checker *checker, struct expression *call)
{
    if (is_named(call, "has"))
        return check_has(checker, call);
    for (size_t i = 0; i < ARRAY_LENGTH(loops); i++) {
        if (is_named(call, loops[i].name)) {
            call->form = loops[i].form;
            return check_loop(checker, call);
        }
    }
    if (!check_parts(checker, call))
        return false;
    bool is_equality = is_named(call, "==") || is_named(call, "!=");
    for (size_t side = 0; side < 2 && (is_equality || is_named(call, "in")); side++) {
        if (is_equality && is_test_for_null(call->parts[side], call->parts[!side])) {
            call->form = is_named(call, "==") ? FORM_IS_UNSET : FORM_IS_SET;
            call->type = SIMPLE_TYPE(KIND_BOOL);
            call->parts[0] = call->parts[side];
            return true;
        }
        if (!names_to_numbers(checker, call->parts[side]->type, call->parts[!side]))
            return false;
    }
    return choose_function(checker, call);
}

/* The type of every `step`th part from `first`. */
static const struct type *unite_parts(struct checker *checker, const struct expression *whole,
                                      size_t first, size_t step)
{
    const struct type *type = SIMPLE_TYPE(KIND_NONE);
    for (size_t i = first; i < whole->count; i += step) {
        const struct type *united =
            lattice__cel_unite(checker->compiler, type, whole->parts[i]->type);
        if (!united) {
            REFUSE(whole->parts[i], "Give them all one type.",
                   "mixing %s with %s is outside the subset",
                   lattice__cel_type_name(checker->compiler, type), TYPE_NAME(whole->parts[i]));
            return NULL;
        }
        type = united;
    }
    return type;
}

/* A list of constants becomes one, so that a loop does not build it again and again. */
static bool check_list(struct checker *checker, struct expression *list)
{
    const struct type *item = unite_parts(checker, list, 0, 1);
    list->type = item ? lattice__cel_collection_of(checker->compiler, NULL, item) : NULL;
    struct value *items =
        lattice__arena_calloc(checker->compiler->arena, list->count + 1, sizeof(*items));
    if (!list->type || !items)
        return false;
    for (size_t i = 0; i < list->count; i++) {
        if (list->parts[i]->form != FORM_CONSTANT)
            return true;
        items[i] = list->parts[i]->constant;
    }
    list->form = FORM_CONSTANT;
    list->constant = make_collection(KIND_LIST, items, list->count);
    return true;
}

static bool check_map(struct checker *checker, struct expression *map)
{
    const struct type *key = unite_parts(checker, map, 0, 2);
    const struct type *item = key ? unite_parts(checker, map, 1, 2) : NULL;
    if (!item)
        return false;
    if (key->kind == KIND_NULL || key->kind == KIND_DOUBLE || key->kind > KIND_STRING)
        return REFUSE(map, "Use a string, an int or a bool.", "%s cannot be a key",
                      lattice__cel_type_name(checker->compiler, key));
    map->type = lattice__cel_collection_of(checker->compiler, key, item);
    return map->type != NULL;
}

static bool check(struct checker *checker, struct expression *expression)
{
    struct expression **parts = expression->parts;
    switch (expression->form) {
    case FORM_CONSTANT:
        expression->type = SIMPLE_TYPE(expression->constant.kind);
        return true;
    case FORM_VARIABLE:
        return check_variable(checker, expression);
    case FORM_SELECT:
        return check_select(checker, expression, false);
    case FORM_LIST:
        return check_parts(checker, expression) && check_list(checker, expression);
    case FORM_MAP:
        return check_parts(checker, expression) && check_map(checker, expression);
    case FORM_AND:
    case FORM_OR:
        expression->type = SIMPLE_TYPE(KIND_BOOL);
        return check_parts(checker, expression) && expect_bool(checker, parts[0], expression) &&
               expect_bool(checker, parts[1], expression);
    case FORM_CHOICE:
        if (!check_parts(checker, expression) || !expect_bool(checker, parts[0], expression))
            return false;
        expression->type = unite_parts(checker, expression, 1, 1);
        return expression->type != NULL;
    default:
        return check_call(checker, expression);
    }
}

bool lattice__cel_check(struct compiler *compiler, struct expression *root)
{
    struct checker checker = {
        compiler,
        { [SLOT_EVENT] = { "event", &lattice__cel_event_type },
          [SLOT_NODE] = { "node", &lattice__cel_node_type } },
        SLOT_OF_FIRST_LOOP,
    };
    return check(&checker, root);
}
