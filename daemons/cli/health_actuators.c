/* Showing how verdicts stand in the site's other schedulers. */
#include <stdlib.h>

#include "health.h"

static json_t *format_status(const json_t *actuator)
{
    if (*text_of(actuator, "failure"))
        return json_sprintf("Failing: %s", text_of(actuator, "failure"));
    if (!number_of(actuator, "success_time_ms"))
        return json_string("Starting");
    return json_string(json_is_true(member(actuator, "dry_run")) ? "Dry run: nothing is changed"
                                                                 : "Acting");
}

static const struct column details[] = {
    { "SCHEDULER", "scheduler" },
    { "SETTINGS", "settings_file" },
    { "STATUS", "", format_status },
    { "HINT", "hint" },
    { "LAST REACHED", "success_time_ms", format_time },
    { "NODES", "node_count" },
    { NULL },
};

static const struct column columns[] = {
    { "NODE", "node" },
    { "NAME", "name", .shown = WHEN_WIDE },
    { "STANDING", "standing" },
    { "JOBS", "jobs", format_positive },
    { "REPAIRABLE", "repairable", .shown = WHEN_WIDE },
    { "VERDICT", "reason" },
    { "DETAIL", "detail" },
    { NULL },
};

int show_actuators(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *reply = call(cli, "ListActuators", NULL);
    json_t *actuators = json_object_get(reply, "actuators");
    bool is_failing = false;
    if (wants_document(cli))
        print_list(cli, details, json_incref(actuators));
    else if (!json_array_size(actuators))
        puts("Verdicts act on no other scheduler. The server's `actuators` setting names them.");
    for (size_t i = 0; i < json_array_size(actuators); i++) {
        json_t *actuator = json_array_get(actuators, i);
        json_t *nodes = json_object_get(actuator, "nodes");
        is_failing |= *text_of(actuator, "failure") != '\0';
        if (wants_document(cli))
            continue;
        if (i)
            putchar('\n');
        print_details(cli, details, json_incref(actuator));
        if (json_array_size(nodes)) {
            putchar('\n');
            print_list(cli, columns, json_incref(nodes));
        }
    }
    json_decref(reply);
    return is_failing ? EXIT_FAILURE : EXIT_SUCCESS;
}
