#include <stdlib.h>
#include <string.h>

#include <lattice/units.h>

#include "admin.h"

static json_t *format_state(const json_t *start_ms)
{
    return json_string(number_of(start_ms, "") <= now_ms() ? "Open" : "Planned");
}

static json_t *format_end(const json_t *ms)
{
    return number_of(ms, "") ? format_time(ms) : json_string("until deleted");
}

static json_t *format_users(const json_t *reservation)
{
    const json_t *users = member(reservation, "users");
    return json_array_size(users) || json_array_size(member(reservation, "tenants"))
               ? format_plain(users)
               : json_string("(maintenance)");
}

static const struct column columns[] = {
    { "RESERVATION", "name" },
    { "STATE", "start_time_ms", format_state },
    { "NODES", "nodes" },
    { "START", "start_time_ms", format_time },
    { "END", "end_time_ms", format_end },
    { "USERS", "", format_users },
    { "TENANTS", "tenants" },
    { "REASON", "reason" },
    { NULL },
};

static int list_reservations(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *reply = call(cli, "ListReservations", NULL);
    print_list(cli, columns, json_incref(member(reply, "reservations")));
    json_decref(reply);
    return EXIT_SUCCESS;
}

/* 0 if it was not given. */
static uint64_t coming_time_option(const struct cli *cli, const char *name)
{
    const char *text = option(cli, name);
    uint64_t ms;
    if (!text)
        return 0;
    const char *offset = text + (strncmp(text, "now", strlen("now")) == 0 ? strlen("now") : 0);
    if (*offset == '+' && lattice_duration_parse(offset + 1, &ms, NULL) == LATTICE_OK)
        return now_ms() + ms;
    if (strcmp(text, "now") != 0 && lattice_time_parse(text, 0, &ms, NULL) != LATTICE_OK)
        die_of_usage(cli, "--%s must be like 2027-03-01, 2027-03-01T08:00, now or +2h, not \"%s\"",
                     name, text);
    return time_option(cli, name, 0);
}

static int reserve(struct cli *cli)
{
    const char *name = name_of(cli), *nodes = option(cli, "nodes"), *start = option(cli, "start");
    if (!nodes || !*nodes)
        die_of_usage(cli, "--nodes must give a host list, a count, or all");
    if (option(cli, "end") && option(cli, "duration"))
        die_of_usage(cli, "give --end or --duration, not both");
    if (!option(cli, "end") && !option(cli, "duration"))
        die_of_usage(cli, "give --end or --duration; --duration none lasts until it is deleted");
    /* The server's clock says when now is. */
    bool starts_now = !start || strcmp(start, "now") == 0;
    json_t *request = checked(
        json_pack("{s:s s:s s:I s:I s:I s:o s:o s:s? s:b}", "name", name,
                  nodes[strspn(nodes, "0123456789")] ? "nodes" : "node_count", nodes,
                  "start_time_ms", starts_now ? 0 : (json_int_t)coming_time_option(cli, "start"),
                  "end_time_ms", (json_int_t)coming_time_option(cli, "end"), "duration_seconds",
                  (json_int_t)seconds_option(cli, "duration"), "users",
                  split_commas(member(cli->options, "users")), "tenants",
                  split_commas(member(cli->options, option(cli, "tenants") ? "tenants" : "tenant")),
                  "reason", option(cli, "reason"), "force", option(cli, "force") != NULL));
    print_changed(cli, columns, call(cli, "CreateReservation", request));
    return EXIT_SUCCESS;
}

static const struct cli_option reserve_options[] = {
    { "nodes", 'N', "NODES", "a host list, all, or how many the server is to pick" },
    { "start", 0, "TIME", "2027-03-01T08:00 in the local zone, or +2h; now by default" },
    { "end", 0, "TIME", "written like --start" },
    { "duration", 0, "DURATION", "in place of --end; none lasts until it is deleted" },
    { "users", 0, "NAME,...", "who may submit to it with --reservation" },
    { "tenants", 0, "NAME,...", "the same for tenants; with neither, it is for maintenance" },
    { "reason", 'r', "TEXT", "shown to everyone" },
    { "force", 0, NULL, "preempt the jobs that are still on its nodes when it starts" },
    NAME_OPTION,
    { NULL },
};

/* The first whose words match is run, so "admin reserve" comes last. */
const struct command reservation_commands[] = {
    { "reservations", "", "Show maintenance windows and reserved nodes", list_reservations, NULL,
      "  lattice reservations\n" },
    { "admin reserve list", "", "The same as `reservations`", list_reservations, NULL,
      "  lattice admin reserve list\n" },
    { "admin reserve delete", "NAME", "End a reservation, and cancel the jobs that wait for it",
      delete_named, name_options, "  lattice admin reserve delete upgrade\n", "DeleteReservation" },
    { "admin reserve create", "NAME", NULL, reserve, reserve_options },
    { "admin reserve", "NAME", "Keep nodes for maintenance, or for some users", reserve,
      reserve_options,
      "  lattice admin reserve upgrade --nodes all --start +2d --duration 8h\n"
      "  lattice admin reserve course --nodes 2 --duration 3h --tenants physics\n"
      "  lattice admin reserve delete course\n" },
    { NULL },
};
