#include "core/cel/tree.h"

static bool is_error(struct value value)
{
    return value.kind == KIND_NONE;
}

static bool is_set(struct value value)
{
    bool has_size = value.kind == KIND_STRING || value.kind == KIND_LIST || value.kind == KIND_MAP;
    return has_size ? value.size > 0 : value.number != 0;
}

/* Gives the first error, or else something that is none. */
static struct value evaluate_parts(struct run *run, const struct expression *whole,
                                   struct value *values)
{
    for (size_t i = 0; i < whole->count; i++) {
        values[i] = lattice__cel_evaluate(run, whole->parts[i]);
        if (is_error(values[i]))
            return values[i];
    }
    return make_bool(true);
}

static struct value evaluate_call(struct run *run, const struct expression *call)
{
    struct value given[2] = { 0 };
    struct value outcome = evaluate_parts(run, call, given);
    if (is_error(outcome))
        return outcome;
    return is_spent(run) ? make_error(call, "") : call->function->call(run, call, given);
}

static struct value evaluate_collection(struct run *run, const struct expression *whole)
{
    struct value *items = new_items(run, whole->count);
    struct value outcome = items ? evaluate_parts(run, whole, items) : make_error(whole, "");
    if (is_error(outcome))
        return outcome;
    if (whole->form == FORM_LIST)
        return make_collection(KIND_LIST, items, whole->count);
    struct value map = make_collection(KIND_MAP, items, 0);
    for (; 2 * map.size < whole->count; map.size++) {
        if (lattice__cel_look_up(run, &map, &items[2 * map.size]))
            return make_error(whole->parts[2 * map.size], "the key is given twice");
    }
    return map;
}

/* Takes one more operand of && or ||, and says whether it decides. One that does so wins over an
 * error, whichever comes first. */
static bool decides(struct value operand, bool deciding, struct value *outcome)
{
    bool is_deciding = !is_error(operand) && operand.number == deciding;
    if (is_deciding || (is_error(operand) && !is_error(*outcome)))
        *outcome = operand;
    return is_deciding;
}

static struct value evaluate_logic(struct run *run, const struct expression *whole)
{
    bool deciding = whole->form == FORM_OR;
    struct value outcome = make_bool(!deciding);
    if (!decides(lattice__cel_evaluate(run, whole->parts[0]), deciding, &outcome))
        decides(lattice__cel_evaluate(run, whole->parts[1]), deciding, &outcome);
    return outcome;
}

static struct value evaluate_body(struct run *run, const struct expression *loop,
                                  const struct value *range, size_t index)
{
    run->slots[loop->slot] = range->items[range->kind == KIND_MAP ? 2 * index : index];
    return lattice__cel_evaluate(run, loop->parts[2]);
}

static struct value quantify(struct run *run, const struct expression *loop, struct value range)
{
    bool deciding = loop->form == FORM_EXISTS;
    struct value outcome = make_bool(!deciding);
    for (size_t i = 0; i < range.size && !is_spent(run); i++) {
        if (decides(evaluate_body(run, loop, &range, i), deciding, &outcome))
            break;
    }
    return outcome;
}

static struct value collect(struct run *run, const struct expression *loop, struct value range)
{
    struct value *items = new_items(run, range.size);
    size_t count = 0;
    for (size_t i = 0; items && i < range.size; i++) {
        struct value result = evaluate_body(run, loop, &range, i);
        if (is_error(result))
            return result;
        if (loop->form == FORM_TRANSFORM)
            items[count++] = result;
        else if (result.number)
            items[count++] = run->slots[loop->slot];
    }
    return loop->form == FORM_EXISTS_ONE ? make_bool(count == 1)
                                         : make_collection(KIND_LIST, items, count);
}

/* The forms that start from the value of their first part, and fail if it does. */
static struct value evaluate_from_first(struct run *run, const struct expression *expression)
{
    struct value first = lattice__cel_evaluate(run, expression->parts[0]);
    if (is_error(first))
        return first;
    switch (expression->form) {
    case FORM_SELECT:
        return expression->field->get(run, first.record, expression->field->detail);
    case FORM_CHOICE:
        return lattice__cel_evaluate(run, expression->parts[first.number ? 1 : 2]);
    case FORM_IS_SET:
    case FORM_IS_UNSET:
        return make_bool(is_set(first) == (expression->form == FORM_IS_SET));
    case FORM_ALL:
    case FORM_EXISTS:
        return quantify(run, expression, first);
    default:
        return collect(run, expression, first);
    }
}

struct value lattice__cel_evaluate(struct run *run, const struct expression *expression)
{
    run->steps++;
    if (is_spent(run))
        return make_error(expression, "");
    switch (expression->form) {
    case FORM_CONSTANT:
        return expression->constant;
    case FORM_VARIABLE:
        return run->slots[expression->slot];
    case FORM_CALL:
        return evaluate_call(run, expression);
    case FORM_LIST:
    case FORM_MAP:
        return evaluate_collection(run, expression);
    case FORM_AND:
    case FORM_OR:
        return evaluate_logic(run, expression);
    default:
        return evaluate_from_first(run, expression);
    }
}
