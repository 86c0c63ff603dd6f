/* The parser makes a tree, the checker gives each branch a type, and evaluation trusts those. */
#ifndef LATTICE_CORE_CEL_TREE_H
#define LATTICE_CORE_CEL_TREE_H

#include "base/arena.h"
#include "core/cel/cel.h"

enum {
    LONGEST_CONDITION_BYTES = 8192,
    DEEPEST_NESTING = 32,
    DEEPEST_TREE = 200, /* Each operator of a chain adds one. */
    DEEPEST_LOOPS = 3,
    MOST_STEPS = 1000000,
    MOST_RUN_BYTES = 4 << 20,
};

enum slot {
    SLOT_EVENT,
    SLOT_NODE,
    SLOT_OF_FIRST_LOOP,
    SLOT_COUNT = SLOT_OF_FIRST_LOOP + DEEPEST_LOOPS,
};

enum kind {
    /* As a value, an error. As a type, that of the items of [], which can only ever be one. */
    KIND_NONE,
    KIND_NULL,
    KIND_BOOL,
    KIND_INT,
    KIND_DOUBLE,
    KIND_STRING,
    KIND_LIST,
    KIND_MAP,
    KIND_RECORD,
};

struct value {
    enum kind kind;
    size_t size; /* Bytes, items or entries. For an error, where in the text it arose. */
    union {
        int64_t number; /* Also a bool; and for a record, whether anything in it is set. */
        double real;
        const char *text;          /* Not ended by NUL, unless it describes an error. */
        const struct value *items; /* A map has a key, then a value, for each entry. */
    };
    const void *record;
};

struct run {
    struct value slots[SLOT_COUNT];
    struct value metadata, labels; /* Built when first asked for. */
    struct lattice__arena arena;
    size_t steps;
};

struct field {
    const char *name; /* NULL ends a table. */
    const struct type *type;
    struct value (*get)(struct run *run, const void *record, size_t detail);
    size_t detail;
};

struct type {
    enum kind kind;
    const char *name; /* Unless it is a list or a map. */
    const struct type *key, *item;
    const struct field *fields;
    const char *(*name_of)(uint32_t number); /* For an int that is an enum. */
};

enum form {
    FORM_CONSTANT,
    FORM_VARIABLE,
    FORM_SELECT,
    FORM_CALL, /* Also an operator. A method's name starts with a dot. */
    FORM_LIST,
    FORM_MAP,
    FORM_AND,
    FORM_OR,
    FORM_CHOICE,
    /* The checker makes the rest. A loop's parts are its range, its variable and its body. */
    FORM_IS_SET,
    FORM_IS_UNSET,
    FORM_ALL,
    FORM_EXISTS,
    FORM_EXISTS_ONE,
    FORM_FILTER,
    FORM_TRANSFORM,
};

struct expression {
    enum form form;
    size_t at, depth;
    const char *name;
    struct expression **parts;
    size_t count;
    const struct type *type;
    struct value constant;
    const struct field *field;
    const struct function *function;
    const struct regex *regex;
    size_t slot;
};

struct function {
    const char *name; /* NULL ends the table. */
    /* A letter for each: b, i, d and s for the simple types, n for either number, S for a list of
     * strings, T for any type, E for a T that can be compared, L for a list of T, and M for a map
     * from T to V. */
    const char *parameters;
    char result;
    struct value (*call)(struct run *run, const struct expression *call, const struct value *given);
};

struct compiler {
    const char *text;
    struct lattice__arena *arena;
    lattice_error *error;
    bool is_refused;
};

struct lattice__cel {
    const char *text;
    const struct expression *root;
    struct lattice__arena arena;
};

extern const struct type lattice__cel_simple_types[KIND_STRING + 1];
extern const struct type lattice__cel_strings_type, lattice__cel_event_type, lattice__cel_node_type;
extern const struct function lattice__cel_functions[];
#define SIMPLE_TYPE(kind) (&lattice__cel_simple_types[kind])

/* Describes the first fault of a text, and returns false. */
bool lattice__cel_refuse(struct compiler *compiler, size_t at, const char *hint, const char *format,
                         ...) PRINTF_LIKE(4, 5);
/* These fail when they refuse, or when the arena fails. */
struct expression *lattice__cel_parse(struct compiler *compiler);
bool lattice__cel_check(struct compiler *compiler, struct expression *root);
/* Like lattice__cel_compile, for a result of any type. */
lattice_status lattice__cel_compile_any(const char *text, struct lattice__cel **out,
                                        lattice_error *error);

/* A list, if `key` is NULL; otherwise a map. */
const struct type *lattice__cel_collection_of(struct compiler *compiler, const struct type *key,
                                              const struct type *item);
/* The type that has the values of both, or NULL. */
const struct type *lattice__cel_unite(struct compiler *compiler, const struct type *a,
                                      const struct type *b);
const char *lattice__cel_type_name(struct compiler *compiler, const struct type *type);
/* The type of its result, or NULL if `function` does not take the parts of `call`. */
const struct type *lattice__cel_result_of(struct compiler *compiler,
                                          const struct function *function,
                                          const struct expression *call);

/* The result counts only if the run is not spent. */
struct value lattice__cel_evaluate(struct run *run, const struct expression *expression);
bool lattice__cel_equal(struct run *run, const struct value *a, const struct value *b);
/* The value under `key`, or NULL. */
const struct value *lattice__cel_look_up(struct run *run, const struct value *map,
                                         const struct value *key);

static inline bool is_spent(const struct run *run)
{
    return run->steps > MOST_STEPS || run->arena.used_bytes > MOST_RUN_BYTES || run->arena.failed;
}

static inline struct value make_bool(bool flag)
{
    return (struct value){ .kind = KIND_BOOL, .number = flag };
}

static inline struct value make_int(int64_t number)
{
    return (struct value){ .kind = KIND_INT, .number = number };
}

static inline struct value make_double(double real)
{
    return (struct value){ .kind = KIND_DOUBLE, .real = real };
}

static inline struct value make_error(const struct expression *where, const char *text)
{
    return (struct value){ .kind = KIND_NONE, .size = where->at, .text = text };
}

/* These two take the NULL of a failed allocation, and then give an error. */
static inline struct value make_string(const char *text, size_t size)
{
    return (struct value){ .kind = text ? KIND_STRING : KIND_NONE, .size = size, .text = text };
}

static inline struct value make_collection(enum kind kind, const struct value *items, size_t size)
{
    return (struct value){ .kind = items ? kind : KIND_NONE, .size = size, .items = items };
}

static inline struct value *new_items(struct run *run, size_t count)
{
    run->steps += count;
    if (count > MOST_RUN_BYTES / sizeof(struct value))
        run->steps += MOST_STEPS;
    if (is_spent(run))
        return NULL;
    return lattice__arena_calloc(&run->arena, GREATER(count, 1), sizeof(struct value));
}

#endif
