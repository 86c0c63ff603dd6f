/* Draws a DAG as trees. A step that joins several edges, and has dependents of its own, starts a
 * tree further down, so that each edge is drawn once. */
#include <inttypes.h>
#include <string.h>

#include "cli.h"

enum {
    DEEPEST_BRANCH = 8
};

struct drawing {
    const struct cli *cli;
    json_t *edges_from; /* By a step's name: pairs of a dependent step and its dependency. */
    json_t *drawn;      /* The names of the steps that need no tree of their own. */
    bool has_more[DEEPEST_BRANCH];
};

const char *state_of_step(const json_t *step)
{
    bool is_skipped =
        number_of(step, "skipped") && number_of(step, "skipped") == number_of(step, "tasks");
    return is_skipped ? "Skipped" : text_of(step, "state");
}

const char *condition_of(const json_t *dependency)
{
    const char *condition = text_of(dependency, "condition");
    return *condition ? condition : "success";
}

static size_t count_parents(const json_t *step)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(member(step, "depends_on")); i++)
        count += strcmp(condition_of(json_array_get(member(step, "depends_on"), i)), "mutex") != 0;
    return count;
}

static void print_step(const struct drawing *drawing, const json_t *step)
{
    print_text(stdout, text_of(step, "name"));
    fputs(" [", stdout);
    print_state(drawing->cli, state_of_step(step));
    if (number_of(step, "tasks") > 1)
        printf(", %" PRIu64 " of %" PRIu64 " completed", number_of(step, "completed"),
               number_of(step, "tasks"));
    putchar(']');
}

static void print_branches(struct drawing *drawing, const json_t *parent, int depth)
{
    const json_t *edges = json_object_get(drawing->edges_from, text_of(parent, "name"));
    for (size_t i = 0; i < json_array_size(edges); i++) {
        const json_t *edge = json_array_get(edges, i), *step = json_array_get(edge, 0);
        const char *name = text_of(step, "name");
        drawing->has_more[depth] = i + 1 < json_array_size(edges);
        for (int above = 0; above < depth; above++)
            fputs(drawing->has_more[above] ? "│  " : "   ", stdout);
        printf("%s─ %s → ", drawing->has_more[depth] ? "├" : "└",
               condition_of(json_array_get(edge, 1)));
        print_step(drawing, step);

        bool is_leaf = !json_object_get(drawing->edges_from, name);
        bool is_drawn_here = is_leaf || (count_parents(step) == 1 && depth + 1 < DEEPEST_BRANCH);
        puts(is_drawn_here ? "" : " (continued below)");
        if (is_drawn_here)
            json_object_set_new(drawing->drawn, name, json_true());
        if (is_drawn_here && !is_leaf)
            print_branches(drawing, step, depth + 1);
    }
}

static void add_edges(struct drawing *drawing, const json_t *step)
{
    for (size_t i = 0; i < json_array_size(member(step, "depends_on")); i++) {
        const json_t *dependency = json_array_get(member(step, "depends_on"), i);
        const char *parent = text_of(dependency, "ref");
        if (strcmp(condition_of(dependency), "mutex") == 0)
            continue;
        if (!json_object_get(drawing->edges_from, parent))
            json_object_set_new(drawing->edges_from, parent, checked(json_array()));
        json_array_append_new(json_object_get(drawing->edges_from, parent),
                              checked(json_pack("[OO]", step, dependency)));
    }
}

void print_graph(const struct cli *cli, const json_t *steps)
{
    struct drawing drawing = { cli, checked(json_object()), checked(json_object()) };
    for (size_t i = 0; i < json_array_size(steps); i++)
        add_edges(&drawing, json_array_get(steps, i));
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        if (json_object_get(drawing.drawn, text_of(step, "name")))
            continue;
        print_step(&drawing, step);
        putchar('\n');
        print_branches(&drawing, step, 0);
    }
    json_decref(drawing.edges_from);
    json_decref(drawing.drawn);
}
