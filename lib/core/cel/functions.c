/* The operators and functions. None is given an error, and each pays for what it walks over. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/text.h"
#include "core/cel/lexer.h"
#include "core/cel/regex.h"

enum {
    BYTES_IN_A_STEP = 16
};

#define FUNCTION(name)                                                              \
    static struct value name(__attribute__((unused)) struct run *run,               \
                             __attribute__((unused)) const struct expression *call, \
                             const struct value *given)

static void pay_for_bytes(struct run *run, size_t size)
{
    run->steps += size / BYTES_IN_A_STEP;
}

static double as_double(const struct value *value)
{
    return value->kind == KIND_DOUBLE ? value->real : (double)value->number;
}

enum order {
    LESS = '<',
    SAME = '=',
    MORE = '>',
    UNORDERED = '?',
};
#define ORDER_OF(a, b) ((a) < (b) ? LESS : (a) > (b) ? MORE : (a) == (b) ? SAME : UNORDERED)

static enum order compare(struct run *run, const struct value *a, const struct value *b)
{
    if (a->kind == KIND_DOUBLE || b->kind == KIND_DOUBLE)
        return ORDER_OF(as_double(a), as_double(b));
    if (a->kind != KIND_STRING)
        return ORDER_OF(a->number, b->number);
    pay_for_bytes(run, LESSER(a->size, b->size));
    int difference = memcmp(a->text, b->text, LESSER(a->size, b->size));
    return difference ? ORDER_OF(difference, 0) : ORDER_OF(a->size, b->size);
}

const struct value *lattice__cel_look_up(struct run *run, const struct value *map,
                                         const struct value *key)
{
    for (size_t i = 0; i < map->size && !is_spent(run); i++) {
        if (lattice__cel_equal(run, &map->items[2 * i], key))
            return &map->items[2 * i + 1];
    }
    return NULL;
}

bool lattice__cel_equal(struct run *run, const struct value *a, const struct value *b)
{
    run->steps++;
    if (a->size != b->size || is_spent(run))
        return false;
    if (a->kind < KIND_LIST)
        return compare(run, a, b) == SAME;
    for (size_t i = 0; i < a->size; i++) {
        bool is_map = a->kind == KIND_MAP;
        const struct value *other =
            is_map ? lattice__cel_look_up(run, b, &a->items[2 * i]) : &b->items[i];
        if (!other || !lattice__cel_equal(run, &a->items[is_map ? 2 * i + 1 : i], other))
            return false;
    }
    return true;
}

FUNCTION(equality)
{
    return make_bool(lattice__cel_equal(run, &given[0], &given[1]) == (*call->name == '='));
}

/* An operator such as <= is spelt with the orders that it accepts. */
FUNCTION(ordering)
{
    return make_bool(strchr(call->name, (int)compare(run, &given[0], &given[1])) != NULL);
}

FUNCTION(invert)
{
    return make_bool(!given->number);
}

FUNCTION(negate)
{
    if (given->kind == KIND_DOUBLE)
        return make_double(-given->real);
    return given->number == INT64_MIN ? make_error(call, "the result is too large for an int")
                                      : make_int(-given->number);
}

FUNCTION(int_arithmetic)
{
    int64_t a = given[0].number, b = given[1].number, result = 0;
    bool overflows;
    switch (*call->name) {
    case '+':
        overflows = __builtin_add_overflow(a, b, &result);
        break;
    case '-':
        overflows = __builtin_sub_overflow(a, b, &result);
        break;
    case '*':
        overflows = __builtin_mul_overflow(a, b, &result);
        break;
    default:
        if (!b)
            return make_error(call, "division by zero");
        overflows = a == INT64_MIN && b == -1;
        if (!overflows)
            result = *call->name == '/' ? a / b : a % b;
    }
    return overflows ? make_error(call, "the result is too large for an int") : make_int(result);
}

FUNCTION(double_arithmetic)
{
    double a = given[0].real, b = given[1].real;
    char sign = *call->name;
    return make_double(sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b);
}

FUNCTION(join_strings)
{
    size_t size = given[0].size + given[1].size;
    char *text = lattice__arena_calloc(&run->arena, size + 1, 1);
    if (text) {
        memcpy(text, given[0].text, given[0].size);
        memcpy(text + given[0].size, given[1].text, given[1].size);
    }
    return make_string(text, size);
}

FUNCTION(join_lists)
{
    size_t first = given[0].size, size = first + given[1].size;
    struct value *items = new_items(run, size);
    for (size_t i = 0; items && i < size; i++)
        items[i] = i < first ? given[0].items[i] : given[1].items[i - first];
    return make_collection(KIND_LIST, items, size);
}

FUNCTION(is_in)
{
    if (given[1].kind == KIND_MAP)
        return make_bool(lattice__cel_look_up(run, &given[1], &given[0]) != NULL);
    bool is_found = false;
    for (size_t i = 0; !is_found && i < given[1].size; i++)
        is_found = lattice__cel_equal(run, &given[0], &given[1].items[i]);
    return make_bool(is_found);
}

FUNCTION(list_contains)
{
    return is_in(run, call, (const struct value[]){ given[1], given[0] });
}

/* An error that shows the value at fault, where that is text. */
static struct value complain(struct run *run, const struct expression *call, const char *what,
                             const struct value *about)
{
    if (about->kind != KIND_STRING)
        return make_error(call, what);
    return make_error(call, lattice__arena_format(&run->arena, "%s: \"%.*s\"", what,
                                                  (int)LESSER(about->size, 60), about->text));
}

FUNCTION(list_item)
{
    bool is_inside = (uint64_t)given[1].number < given[0].size;
    return is_inside ? given[0].items[given[1].number] : make_error(call, "no such item");
}

FUNCTION(map_value)
{
    const struct value *found = lattice__cel_look_up(run, &given[0], &given[1]);
    return found ? *found : complain(run, call, "no such key", &given[1]);
}

static size_t character_size(const struct value *string, size_t at)
{
    size_t size = lattice__utf8_character_size(string->text + at, string->size - at);
    return size ? size : 1;
}

FUNCTION(size_of)
{
    if (given->kind != KIND_STRING)
        return make_int((int64_t)given->size);
    int64_t count = 0;
    run->steps += given->size;
    for (size_t at = 0; at < given->size; at += character_size(given, at))
        count++;
    return make_int(count);
}

static bool is_at(struct run *run, const struct value *string, size_t at, const struct value *part)
{
    pay_for_bytes(run, part->size);
    return at <= string->size && part->size <= string->size - at &&
           memcmp(string->text + at, part->text, part->size) == 0;
}

/* SIZE_MAX if it is not there. */
static size_t find(struct run *run, const struct value *string, size_t at, const struct value *part)
{
    for (; at + part->size <= string->size && !is_spent(run); at++) {
        run->steps += at % 4 == 0;
        if (!part->size || (string->text[at] == *part->text && is_at(run, string, at, part)))
            return at;
    }
    return SIZE_MAX;
}

FUNCTION(contains)
{
    return make_bool(find(run, &given[0], 0, &given[1]) != SIZE_MAX);
}

FUNCTION(starts_with)
{
    return make_bool(is_at(run, &given[0], 0, &given[1]));
}

FUNCTION(ends_with)
{
    return make_bool(is_at(run, &given[0], given[0].size - given[1].size, &given[1]));
}

FUNCTION(matches)
{
    return make_bool(
        lattice__regex_search(call->regex, given->text, given->size, &run->steps, MOST_STEPS));
}

FUNCTION(change_case)
{
    char first = strcmp(call->name, ".lowerAscii") == 0 ? 'A' : 'a';
    char *text = lattice__arena_memdup(&run->arena, given->text, given->size);
    for (size_t i = 0; text && i < given->size; i++) {
        if (text[i] >= first && text[i] < first + 26)
            text[i] ^= 'a' ^ 'A';
    }
    return make_string(text, given->size);
}

/* Counts the pieces, and stores them if there are `items`. An empty separator parts characters. */
static size_t cut(struct run *run, const struct value *string, const struct value *separator,
                  struct value *items)
{
    size_t count = 0;
    for (size_t at = 0; at < string->size + (separator->size > 0); count++) {
        size_t end =
            separator->size ? find(run, string, at, separator) : at + character_size(string, at);
        end = LESSER(end, string->size);
        if (items)
            items[count] = make_string(string->text + at, end - at);
        at = end + separator->size;
    }
    return count;
}

FUNCTION(split)
{
    struct value *items = new_items(run, cut(run, &given[0], &given[1], NULL));
    if (is_spent(run))
        return make_error(call, "");
    return make_collection(KIND_LIST, items, cut(run, &given[0], &given[1], items));
}

static size_t sign_size(const struct value *string)
{
    return string->size && (*string->text == '-' || *string->text == '+');
}

FUNCTION(to_int)
{
    if (given->kind == KIND_INT)
        return *given;
    if (given->kind == KIND_DOUBLE)
        return fabs(given->real) < 0x1p63 ? make_int((int64_t)given->real)
                                          : make_error(call, "the result is too large for an int");
    int64_t number = 0;
    bool is_number = given->size > sign_size(given);
    for (size_t i = sign_size(given); is_number && i < given->size; i++, run->steps++) {
        int digit = given->text[i] - '0';
        is_number = digit >= 0 && digit <= 9 && !__builtin_mul_overflow(number, 10, &number) &&
                    !__builtin_add_overflow(number, *given->text == '-' ? -digit : digit, &number);
    }
    return is_number ? make_int(number) : complain(run, call, "this is no int", given);
}

FUNCTION(to_double)
{
    if (given->kind != KIND_STRING)
        return make_double(as_double(given));
    double real = 0;
    size_t size = given->size - sign_size(given);
    run->steps += size;
    if (!size || lattice__cel_scan_double(given->text + sign_size(given), size, &real) != size ||
        isinf(real))
        return complain(run, call, "this is no double", given);
    return make_double(*given->text == '-' ? -real : real);
}

FUNCTION(to_string)
{
    if (given->kind == KIND_STRING)
        return *given;
    const char *text = given->number ? "true" : "false";
    if (given->kind == KIND_INT)
        text = lattice__arena_format(&run->arena, "%" PRId64, given->number);
    return make_string(text, text ? strlen(text) : 0);
}

/* clang-format off */
#define ORDERING(name) \
    { name, "nn", 'b', ordering }, { name, "ss", 'b', ordering }, { name, "bb", 'b', ordering }
#define ARITHMETIC(name) { name, "ii", 'i', int_arithmetic }, { name, "dd", 'd', double_arithmetic }
#define SIZE(name) \
    { name, "s", 'i', size_of }, { name, "L", 'i', size_of }, { name, "M", 'i', size_of }
/* clang-format on */

const struct function lattice__cel_functions[] = {
    { "==", "EE", 'b', equality },
    { "==", "nn", 'b', equality },
    { "!=", "EE", 'b', equality },
    { "!=", "nn", 'b', equality },
    ORDERING("<"),
    ORDERING("<="),
    ORDERING(">"),
    ORDERING(">="),
    ARITHMETIC("+"),
    ARITHMETIC("-"),
    ARITHMETIC("*"),
    ARITHMETIC("/"),
    { "%", "ii", 'i', int_arithmetic },
    { "-", "i", 'i', negate },
    { "-", "d", 'd', negate },
    { "!", "b", 'b', invert },
    { "+", "ss", 's', join_strings },
    { "+", "LL", 'L', join_lists },
    { "in", "EL", 'b', is_in },
    { "in", "EM", 'b', is_in },
    { "[]", "Li", 'T', list_item },
    { "[]", "ME", 'V', map_value },
    SIZE("size"),
    SIZE(".size"),
    { ".contains", "ss", 'b', contains },
    { ".contains", "LE", 'b', list_contains },
    { ".startsWith", "ss", 'b', starts_with },
    { ".endsWith", "ss", 'b', ends_with },
    { ".matches", "ss", 'b', matches },
    { "matches", "ss", 'b', matches },
    { ".lowerAscii", "s", 's', change_case },
    { ".upperAscii", "s", 's', change_case },
    { ".split", "ss", 'S', split },
    { "int", "n", 'i', to_int },
    { "int", "s", 'i', to_int },
    { "double", "n", 'd', to_double },
    { "double", "s", 'd', to_double },
    { "string", "s", 's', to_string },
    { "string", "i", 's', to_string },
    { "string", "b", 's', to_string },
    { 0 },
};
