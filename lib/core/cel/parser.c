#include <string.h>

#include "core/cel/lexer.h"

struct parser {
    struct compiler *compiler;
    struct token token;
    size_t nesting;
};

static const struct {
    const char *symbol;
    int precedence;
    enum form form;
} operators[] = {
    { "||", 1, FORM_OR },   { "&&", 2, FORM_AND },  { "==", 3, FORM_CALL }, { "!=", 3, FORM_CALL },
    { "<", 3, FORM_CALL },  { "<=", 3, FORM_CALL }, { ">", 3, FORM_CALL },  { ">=", 3, FORM_CALL },
    { "in", 3, FORM_CALL }, { "+", 4, FORM_CALL },  { "-", 4, FORM_CALL },  { "*", 5, FORM_CALL },
    { "/", 5, FORM_CALL },  { "%", 5, FORM_CALL },
};

static struct expression *parse_expression(struct parser *parser);

static bool advance(struct parser *parser)
{
    return lattice__cel_next_token(parser->compiler, &parser->token);
}

static bool sees(const struct parser *parser, const char *symbol)
{
    return parser->token.kind == TOKEN_SYMBOL && strcmp(parser->token.text, symbol) == 0;
}

static bool refuse_token(struct parser *parser, const char *expected)
{
    const struct token *token = &parser->token;
    if (token->kind == TOKEN_END)
        return lattice__cel_refuse(
            parser->compiler, token->at,
            "Look for an open bracket, or an operator with nothing after it.",
            "the condition ends where %s should be", expected);
    const char *hint = "Join conditions with && and ||, negate one with !, and quote text.";
    if (sees(parser, "{"))
        hint = "Messages cannot be built here. Compare their fields.";
    else if (sees(parser, "?"))
        hint = "Optional values are outside the subset. Test with has() or in.";
    return lattice__cel_refuse(parser->compiler, token->at, hint, "expected %s, not %.*s", expected,
                               (int)LESSER(token->end - token->at, 40),
                               parser->compiler->text + token->at);
}

static bool expect(struct parser *parser, const char *symbol)
{
    return sees(parser, symbol) ? advance(parser) : refuse_token(parser, symbol);
}

static bool refuse_depth(struct parser *parser)
{
    return lattice__cel_refuse(parser->compiler, parser->token.at,
                               "Split it into several rules, or test with in and a list.",
                               "the condition is nested too deeply");
}

/* Starts an expression at the present token. */
static struct expression *begin(struct parser *parser, enum form form, const char *name)
{
    struct expression *made = lattice__arena_calloc(parser->compiler->arena, 1, sizeof(*made));
    if (made)
        *made = (struct expression){ .form = form, .at = parser->token.at, .name = name };
    return made;
}

/* Takes NULL for what could not be made. The room doubles whenever a power of two is reached. */
static bool add(struct parser *parser, struct expression *whole, struct expression *part)
{
    if (!whole || !part)
        return false;
    if (!whole->count || (whole->count > 1 && !(whole->count & (whole->count - 1)))) {
        struct expression **parts = lattice__arena_calloc(
            parser->compiler->arena, GREATER(2 * whole->count, 2), sizeof(*parts));
        if (!parts)
            return false;
        for (size_t i = 0; i < whole->count; i++)
            parts[i] = whole->parts[i];
        whole->parts = parts;
    }
    whole->parts[whole->count++] = part;
    whole->depth = GREATER(whole->depth, part->depth + 1);
    return whole->depth <= DEEPEST_TREE || refuse_depth(parser);
}

/* From an opening bracket to past the closing one. */
static struct expression *parse_parts(struct parser *parser, struct expression *whole,
                                      const char *closing)
{
    if (!whole || !advance(parser))
        return NULL;
    while (!sees(parser, closing)) {
        if (!add(parser, whole, parse_expression(parser)))
            return NULL;
        if (whole->form == FORM_MAP &&
            !(expect(parser, ":") && add(parser, whole, parse_expression(parser))))
            return NULL;
        if (!sees(parser, ","))
            break;
        if (!advance(parser))
            return NULL;
    }
    return expect(parser, closing) ? whole : NULL;
}

static struct expression *parse_constant(struct parser *parser, bool is_negative)
{
    struct value constant = parser->token.constant;
    if (constant.kind == KIND_INT && constant.number == INT64_MIN && !is_negative) {
        lattice__cel_refuse(parser->compiler, parser->token.at, "An int has 64 bits.",
                            "the number is too large");
        return NULL;
    }
    if (is_negative && constant.kind == KIND_DOUBLE)
        constant.real = -constant.real;
    else if (is_negative && constant.number != INT64_MIN)
        constant.number = -constant.number;
    struct expression *made = begin(parser, FORM_CONSTANT, "");
    if (!made || !advance(parser))
        return NULL;
    made->constant = constant;
    return made;
}

static struct expression *parse_name(struct parser *parser)
{
    const char *name = parser->token.text;
    if (strcmp(name, "null") == 0) {
        parser->token.constant = (struct value){ .kind = KIND_NULL };
        return parse_constant(parser, false);
    }
    if (strcmp(name, "true") == 0 || strcmp(name, "false") == 0) {
        parser->token.constant = make_bool(*name == 't');
        return parse_constant(parser, false);
    }
    struct expression *made = begin(parser, FORM_VARIABLE, name);
    if (!made || !advance(parser))
        return NULL;
    if (!sees(parser, "("))
        return made;
    made->form = FORM_CALL;
    return parse_parts(parser, made, ")");
}

static struct expression *parse_primary(struct parser *parser)
{
    if (parser->token.kind == TOKEN_CONSTANT)
        return parse_constant(parser, false);
    if (parser->token.kind == TOKEN_NAME)
        return parse_name(parser);
    if (sees(parser, "["))
        return parse_parts(parser, begin(parser, FORM_LIST, ""), "]");
    if (sees(parser, "{"))
        return parse_parts(parser, begin(parser, FORM_MAP, ""), "}");
    if (!sees(parser, "(")) {
        refuse_token(parser, "a value");
        return NULL;
    }
    struct expression *inner = advance(parser) ? parse_expression(parser) : NULL;
    return inner && expect(parser, ")") ? inner : NULL;
}

/* A field or a method, from its dot. */
static struct expression *parse_member(struct parser *parser, struct expression *owner)
{
    if (!advance(parser))
        return NULL;
    if (parser->token.kind != TOKEN_NAME && parser->token.kind != TOKEN_QUOTED_NAME) {
        refuse_token(parser, "the name of a field");
        return NULL;
    }
    struct expression *made = begin(parser, FORM_SELECT, parser->token.text);
    if (!add(parser, made, owner) || !advance(parser))
        return NULL;
    if (!sees(parser, "("))
        return made;
    made->form = FORM_CALL;
    made->name = lattice__arena_format(parser->compiler->arena, ".%s", made->name);
    return made->name ? parse_parts(parser, made, ")") : NULL;
}

static struct expression *parse_index(struct parser *parser, struct expression *owner)
{
    struct expression *made = begin(parser, FORM_CALL, "[]");
    bool is_whole = add(parser, made, owner) && advance(parser) &&
                    add(parser, made, parse_expression(parser)) && expect(parser, "]");
    return is_whole ? made : NULL;
}

static struct expression *parse_unary(struct parser *parser)
{
    if (!sees(parser, "!") && !sees(parser, "-")) {
        struct expression *made = parse_primary(parser);
        while (made && (sees(parser, ".") || sees(parser, "[")))
            made = sees(parser, ".") ? parse_member(parser, made) : parse_index(parser, made);
        return made;
    }
    struct expression *made = begin(parser, FORM_CALL, parser->token.text);
    if (!made || !advance(parser))
        return NULL;
    enum kind next = parser->token.constant.kind;
    if (*made->name == '-' && (next == KIND_INT || next == KIND_DOUBLE))
        return parse_constant(parser, true);
    bool is_whole = (++parser->nesting <= DEEPEST_NESTING || refuse_depth(parser)) &&
                    add(parser, made, parse_unary(parser));
    parser->nesting--;
    return is_whole ? made : NULL;
}

static struct expression *parse_binary(struct parser *parser, int least_precedence)
{
    struct expression *left = parse_unary(parser);
    while (left) {
        size_t i = 0;
        while (i < ARRAY_LENGTH(operators) && !sees(parser, operators[i].symbol))
            i++;
        if (i == ARRAY_LENGTH(operators) || operators[i].precedence < least_precedence)
            break;
        struct expression *made = begin(parser, operators[i].form, operators[i].symbol);
        bool is_whole = add(parser, made, left) && advance(parser) &&
                        add(parser, made, parse_binary(parser, operators[i].precedence + 1));
        left = is_whole ? made : NULL;
    }
    return left;
}

static struct expression *parse_choice(struct parser *parser)
{
    struct expression *condition = parse_binary(parser, 1);
    if (!condition || !sees(parser, "?"))
        return condition;
    struct expression *made = begin(parser, FORM_CHOICE, "?:");
    bool is_whole = add(parser, made, condition) && advance(parser) &&
                    add(parser, made, parse_binary(parser, 1)) && expect(parser, ":") &&
                    add(parser, made, parse_expression(parser));
    return is_whole ? made : NULL;
}

static struct expression *parse_expression(struct parser *parser)
{
    bool may_nest = ++parser->nesting <= DEEPEST_NESTING || refuse_depth(parser);
    struct expression *made = may_nest ? parse_choice(parser) : NULL;
    parser->nesting--;
    return made;
}

struct expression *lattice__cel_parse(struct compiler *compiler)
{
    struct parser parser = { compiler };
    if (!advance(&parser))
        return NULL;
    if (parser.token.kind == TOKEN_END) {
        lattice__cel_refuse(compiler, 0, "Write one such as event.isFatal, or true.",
                            "the condition is empty");
        return NULL;
    }
    struct expression *root = parse_expression(&parser);
    bool is_whole =
        root && (parser.token.kind == TOKEN_END || refuse_token(&parser, "an operator"));
    return is_whole ? root : NULL;
}
