/* The servers' quorum, and upgrades. */
#include <inttypes.h>
#include <stdlib.h>

#include "cli.h"

/* A new member may have a long history to copy. The server gives up if it makes no progress. */
enum {
    CHANGE_TIMEOUT_MS = 60 * 60 * 1000
};

static json_t *format_problem(const json_t *server)
{
    return json_string(json_is_true(member(server, "reachable")) ? text_of(server, "problem")
                                                                 : "not reachable");
}

static const struct column columns[] = {
    { "MEMBER", "id" },
    { "ROLE", "role" },
    { "ADDRESS", "address" },
    { "API", "api_endpoint", .shown = WHEN_WIDE },
    { "RAFT ID", "raft_id", .shown = WHEN_WIDE },
    { "RELEASE", "version" },
    { "APPLIED", "applied_index" },
    { "LEDGER", "ledger_size" },
    { "PROBLEM", "", format_problem },
    { NULL },
};

/* Takes `status`. */
static int print_status(const struct cli *cli, json_t *status)
{
    if (!print_document(cli, status)) {
        if (number_of(status, "leader_id"))
            printf("Leader: member %" PRIu64 ", in term %" PRIu64 ", with %" PRIu64
                   " entries committed\n",
                   number_of(status, "leader_id"), number_of(status, "term"),
                   number_of(status, "commit_index"));
        else
            printf("No leader, as member %" PRIu64 " sees it\n", number_of(status, "id"));
        print_list(cli, columns, json_incref(member(status, "members")));
    }
    json_decref(status);
    return EXIT_SUCCESS;
}

static int show_status(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    return print_status(cli,
                        call(cli, "GetRaftStatus",
                             checked(json_pack("{s:b}", "local", option(cli, "local") != NULL))));
}

static int change(struct cli *cli, int least, int most)
{
    expect_operands(cli, least, most);
    uint64_t id =
        cli->operand_count ? read_number(cli, "a member's id", cli->operands[0], UINT16_MAX) : 0;
    cli->timeout_ms = cli->operand_count ? CHANGE_TIMEOUT_MS : 0;
    json_t *status = call(cli, cli->command->method,
                          checked(json_pack("{s:I s:s?}", "id", (json_int_t)id, "address",
                                            cli->operand_count > 1 ? cli->operands[1] : NULL)));
    if (!option(cli, "quiet"))
        return print_status(cli, status);
    json_decref(status);
    return EXIT_SUCCESS;
}

static int add(struct cli *cli)
{
    return change(cli, 2, 2);
}

static int promote(struct cli *cli)
{
    return change(cli, 1, 2);
}

static int remove_member(struct cli *cli)
{
    return change(cli, 1, 1);
}

static int transfer(struct cli *cli)
{
    return change(cli, 0, 1);
}

/* Counts the nodes of each release; "" stands for those without an agent. */
static json_t *count_agents(struct cli *cli)
{
    json_t *counts = checked(json_object()), *request = checked(json_object());
    for (json_t *page; (page = next_page(cli, "ListNodes", request, "nodes")); json_decref(page)) {
        for (size_t i = 0; i < json_array_size(page); i++) {
            const char *release = text_of(json_array_get(page, i), "agent_version");
            json_object_set_new(
                counts, release,
                json_integer(json_integer_value(json_object_get(counts, release)) + 1));
        }
    }
    return counts;
}

static int show_upgrade(struct cli *cli)
{
    static const struct column daemon_columns[] = {
        { "DAEMON", "daemon" },
        { "RELEASE", "version" },
        { "SUPPORTS", "behaviour_version" },
        { NULL },
    };
    expect_operands(cli, 0, 0);
    json_t *status = call(cli, "GetRaftStatus", NULL), *agents = count_agents(cli),
           *rows = checked(json_array()), *count;
    json_t *members = member(status, "members");
    json_t *document =
        checked(json_pack("{s:O s:O s:o}", "behaviour_version", member(status, "behaviour_version"),
                          "members", members, "agents", agents));
    for (size_t i = 0; i < json_array_size(members); i++) {
        const json_t *server = json_array_get(members, i);
        json_array_append_new(rows,
                              json_pack("{s:o s:s s:O*}", "daemon",
                                        json_sprintf("member %" PRIu64, number_of(server, "id")),
                                        "version", text_of(server, "version"), "behaviour_version",
                                        number_of(server, "behaviour_version")
                                            ? member(server, "behaviour_version")
                                            : NULL));
    }
    const char *release;
    json_object_foreach (agents, release, count)
        json_array_append_new(rows,
                              json_pack("{s:o s:s}", "daemon",
                                        json_sprintf("%lld agent(s)", json_integer_value(count)),
                                        "version", release));
    if (!print_document(cli, document)) {
        printf("Behaviour version in force: %" PRIu64 "\n", number_of(status, "behaviour_version"));
        print_list(cli, daemon_columns, json_incref(rows));
    }
    json_decref(rows);
    json_decref(document);
    json_decref(status);
    return EXIT_SUCCESS;
}

static int finalize(struct cli *cli)
{
    expect_operands(cli, 0, 0);
    json_t *status = call(cli, "FinalizeUpgrade", NULL);
    if (!print_document(cli, status))
        say(cli, "Behaviour version %" PRIu64 " is in force",
            number_of(status, "behaviour_version"));
    json_decref(status);
    return EXIT_SUCCESS;
}

static const struct cli_option status_options[] = {
    { "local", 0, NULL, "the view of the server that answers, and not the leader's" },
    { NULL },
};

const struct command quorum_commands[] = {
    { "admin raft status", "", "Show the servers, and which one leads", show_status, status_options,
      "  lattice admin raft status\n" },
    { "admin raft add", "ID ADDRESS", "Add a running server as a standby, which does not vote", add,
      NULL, "  lattice admin raft add 2 head2:9000\n", "AddMember" },
    { "admin raft promote", "ID [ADDRESS]", "Make a server a voter once it has caught up", promote,
      NULL,
      "  lattice admin raft promote 2\n"
      "  lattice admin raft promote 3 head3:9000   # adds it first\n",
      "PromoteMember" },
    { "admin raft remove", "ID", "Take a server out of the quorum", remove_member, NULL,
      "  lattice admin raft remove 3\n", "RemoveMember" },
    { "admin raft transfer", "[ID]", "Have another server lead", transfer, NULL,
      "  lattice admin raft transfer 2\n", "TransferLeadership" },
    { "admin upgrade status", "", "Show the release of each server and agent", show_upgrade, NULL,
      "  lattice admin upgrade status\n" },
    { "admin upgrade finalize", "", "End an upgrade; no server can then be rolled back", finalize,
      NULL, "  lattice admin upgrade finalize\n" },
    { NULL },
};
