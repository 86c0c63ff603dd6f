/* Random conditions and patterns. LATTICE_FUZZ_ROUNDS asks for more of them. */
#include <regex.h>
#include <stdlib.h>

#include "../../support/test.h"
#include "base/buffer.h"
#include "core/cel/regex.h"
#include "core/cel/tree.h"
#include "sample.h"

#define PICK(seed, array) ((array)[random_below(seed, ARRAY_LENGTH(array))])

static size_t rounds(void)
{
    const char *given = getenv("LATTICE_FUZZ_ROUNDS");
    return given ? strtoul(given, NULL, 10) : 10000;
}

/* Each @ of a form becomes another form, or at depth 0 a leaf. */
struct grammar {
    const char *const *forms, *const *leaves;
    size_t form_count, leaf_count;
};

static void generate(const struct grammar *grammar, uint64_t *seed, int depth,
                     struct lattice__buffer *out)
{
    bool is_leaf = !depth || !random_below(seed, 4);
    const char *form = is_leaf ? grammar->leaves[random_below(seed, grammar->leaf_count)]
                               : grammar->forms[random_below(seed, grammar->form_count)];
    for (; *form; form++) {
        if (*form == '@')
            generate(grammar, seed, depth - 1, out);
        else
            lattice__buffer_append(out, form, 1);
    }
}

static void damage(uint64_t *seed, struct lattice__buffer *text)
{
    static const char signs[] = "\\'\"`()[]{}.,-?*+|^$0xeur\n\xc3\x80";
    size_t at = random_below(seed, text->size);
    text->data[at] = PICK(seed, signs);
}

static void assert_has_type(struct value value, const struct type *type)
{
    if (value.kind != type->kind)
        ck_abort_msg("a value of kind %d has a type of kind %d", value.kind, type->kind);
    for (size_t i = 0; type->item && i < value.size; i++) {
        if (type->key)
            assert_has_type(value.items[2 * i], type->key);
        assert_has_type(value.items[type->key ? 2 * i + 1 : i], type->item);
    }
}

START_TEST(whatever_compiles_gives_a_value_of_its_type_or_an_error)
{
    static const char *const forms[] = {
        "(@ == @)",
        "(@ < @)",
        "(@ + @)",
        "(@ / @)",
        "(@ % @)",
        "(@ * @)",
        "(@ in @)",
        "(@ || @)",
        "(@ && @)",
        "(@ ? @ : @)",
        "(true ? @ : @)",
        "!@",
        "-@",
        "[@]",
        "[@, @]",
        "{@: @}",
        "@[@]",
        "@[0]",
        "@.a",
        "has(@.a)",
        "size(@)",
        "int(@)",
        "double(@)",
        "string(@)",
        "@.contains(@)",
        "@.endsWith(@)",
        "@.split(@)",
        "@.upperAscii()",
        "@.map(x, @)",
        "@.map(x, x)",
        "@.filter(x, @)",
        "@.all(x, @)",
        "@.exists_one(x, @)",
        "@.entityType",
        "(@ != null)",
        "@.matches(r'^(a|[^\\d-f]){1,3}\\b.*$')",
    };
    static const char *const leaves[] = {
        "0",
        "1",
        "-1",
        "-9223372036854775808",
        "0x7fffffffffffffff",
        "1.5e300",
        "0.0",
        "true",
        "false",
        "null",
        "''",
        "'a'",
        "'\\u00e9\\000'",
        "'''-12'''",
        "'NONE'",
        "[]",
        "{}",
        "[][0]",
        "x",
        "event",
        "event.errorCode",
        "event.metadata",
        "event.entitiesImpacted",
        "event.message",
        "event.recommendedAction",
        "node.metadata.labels",
        "event.drainOverrides",
    };
    const struct grammar grammar = { forms, leaves, ARRAY_LENGTH(forms), ARRAY_LENGTH(leaves) };
    uint64_t seed = 1;
    size_t compiled = 0;
    for (size_t round = 0; round < rounds(); round++) {
        OWNED(lattice__buffer_clear) struct lattice__buffer text = { 0 };
        OWNED(lattice__cel_free) struct lattice__cel *condition = NULL;
        generate(&grammar, &seed, 1 + (int)(round % 3), &text);
        if (round % 4 == 0)
            damage(&seed, &text);
        last_error.message[0] = '\0';
        if (lattice__cel_compile_any(text.data, &condition, &last_error) != LATTICE_OK) {
            if (!strstr(last_error.message, "column "))
                ck_abort_msg("%s is refused with no place", text.data);
            continue;
        }
        struct run run = { .slots = { { KIND_RECORD, .record = &sample_event },
                                      { KIND_RECORD, .record = &sample_node } } };
        struct value value = lattice__cel_evaluate(&run, condition->root);
        if (value.kind != KIND_NONE)
            assert_has_type(value, condition->root->type);
        lattice__arena_clear(&run.arena);
        compiled++;
    }
    ck_assert_uint_gt(compiled, rounds() / 5);
}
END_TEST

START_TEST(patterns_match_as_those_of_libc_do)
{
    static const char *const forms[] = { "@@",   "@@@",    "@|@",      "(@)*",     "(@)+",
                                         "(@)?", "(@){2}", "(@){0,2}", "(@){1,3}", "(@){2,}" };
    static const char *const leaves[] = { "a",     "b",  "c",   ".",   "[ab]", "[^a]",
                                          "[b-c]", "a*", "\\w", "\\W", "\\S" };
    const struct grammar grammar = { forms, leaves, ARRAY_LENGTH(forms), ARRAY_LENGTH(leaves) };
    uint64_t seed = 2;
    for (size_t round = 0; round < rounds() / 20; round++) {
        OWNED(lattice__arena_clear) struct lattice__arena arena = { 0 };
        OWNED(lattice__buffer_clear) struct lattice__buffer pattern = { 0 };
        lattice__buffer_append_text(&pattern, round & 1 ? "^(" : "(");
        generate(&grammar, &seed, 3, &pattern);
        lattice__buffer_append_text(&pattern, round & 2 ? ")$" : ")");
        const char *fault;
        const struct regex *ours =
            lattice__regex_compile(&arena, pattern.data, pattern.size, &fault);
        regex_t theirs;
        ck_assert(ours && regcomp(&theirs, pattern.data, REG_EXTENDED | REG_NOSUB) == 0);
        damage(&seed, &pattern);
        const struct regex *damaged =
            lattice__regex_compile(&arena, pattern.data, pattern.size, &fault);
        for (size_t size = 0, steps = 0; size < 8; size++) {
            char text[8] = "";
            for (size_t i = 0; i < size; i++)
                text[i] = "aabc "[random_below(&seed, 5)];
            if (lattice__regex_search(ours, text, size, &steps, SIZE_MAX) !=
                !regexec(&theirs, text, 0, NULL, 0))
                ck_abort_msg("round %zu differs on \"%s\"", round, text);
            if (damaged)
                lattice__regex_search(damaged, text, size, &steps, SIZE_MAX);
        }
        regfree(&theirs);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, whatever_compiles_gives_a_value_of_its_type_or_an_error);
    tcase_add_test(tests, patterns_match_as_those_of_libc_do);
}
